"""Accesses, dependences, uniformity and active threads: the analyses that passes, interpreter and emitter share."""
