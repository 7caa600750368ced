"""Joins sets that have members in common."""

from collections.abc import Iterable
from typing import TypeVar

_T = TypeVar("_T")


def overlapping_joined(parts: Iterable[frozenset[_T]]) -> list[frozenset[_T]]:
    groups: list[frozenset[_T]] = []
    for part in filter(None, parts):
        groups = [*(each for each in groups if not each & part), part.union(*(each for each in groups if each & part))]
    return groups
