"""Staging of reductions in registers, for the passes that lower them."""
