"""Finds the connected components of sets that overlap."""

from collections.abc import Iterable
from typing import TypeVar

_T = TypeVar("_T")


def connected_components(parts: Iterable[frozenset[_T]]) -> list[frozenset[_T]]:
    groups: list[frozenset[_T]] = []
    for part in filter(None, parts):
        groups = [*(each for each in groups if not each & part), part.union(*(each for each in groups if each & part))]
    return groups
