"""Layouts: the thread that holds each element of a fragment, and the one that runs each iteration of a tile."""
