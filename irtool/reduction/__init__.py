"""Reducers: their recognition by form, and the composite ones."""
