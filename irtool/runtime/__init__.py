"""Runs a function: its arguments, the files that hold them, and the four backends."""
