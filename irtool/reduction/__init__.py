"""Reducers: their recognition, their laws, and the composite ones."""
