"""Formats results for people: code, diffs, diagnostics and tables."""
