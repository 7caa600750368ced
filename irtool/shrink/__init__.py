"""Shrinks a kernel while a finding stays, or while the user's own test passes."""
