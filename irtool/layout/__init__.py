"""Fragments: which thread holds each element, and which runs each iteration of a tile operation."""
