"""The interpreter: runs a function at any level of lowering, by the definitions of its statements.

`interpreter` is the entry. `expressions` and `statements` translate the IR into closures over NumPy arrays, which
run at many `points` at once. The checks are `observers` of those closures.
"""
