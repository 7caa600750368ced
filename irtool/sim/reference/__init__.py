"""The reference evaluator: what a function means, in float64, with how far a right answer may lie from that.

It uses nothing of the passes or of their analyses, so that it can catch their mistakes.
"""
