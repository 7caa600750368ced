"""Golden files: the cases that `.tir` files declare, and their comparison with stored outputs."""
