"""The targets, and what each allows."""
