"""Compares printed stages: which lines are the same, which only moved or were renamed, and which changed."""
