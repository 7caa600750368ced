"""Finds the longest common subsequence of two lists, in near-linear time and memory."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise
from typing import Final

from rapidfuzz.distance import LCSseq

from irtool.ir.types import ceil_div

_MAX_CELLS: Final = 1 << 22  # of one table. Longer lists are first cut at lines that each has once.
_MAX_UNCUT: Final = 1 << 14

Run = tuple[int, int, int]
"""Where some equal items start in the first list and in the second, and how many they are."""


def common_runs(a: Sequence[Hashable], b: Sequence[Hashable]) -> list[Run]:
    """Return the runs in order, and after them an empty one at the ends of both lists."""
    numbers: dict[Hashable, int] = {}  # RapidFuzz would go by hashes alone
    left, right = ([numbers.setdefault(each, len(numbers)) for each in side] for side in (a, b))
    runs: list[Run] = []
    cuts = [(0, 0), *(_anchors(left, right) if len(a) * len(b) > _MAX_CELLS else ()), (len(a), len(b))]
    for (i, j), (i_end, j_end) in pairwise(cuts):
        for at, other, length in _runs(left[i:i_end], right[j:j_end]):
            if runs and (runs[-1][0] + runs[-1][2], runs[-1][1] + runs[-1][2]) == (i + at, j + other):
                runs[-1] = (*runs[-1][:2], runs[-1][2] + length)
            else:
                runs.append((i + at, j + other, length))
    return [*runs, (len(a), len(b), 0)]


def _runs(a: list[int], b: list[int]) -> Iterator[Run]:
    """With nothing to cut at, very long lists are matched part by part."""
    parts = ceil_div(max(len(a), len(b), 1), _MAX_UNCUT)
    for part in range(parts):
        (i, i_end), (j, j_end) = ((len(side) * part // parts, len(side) * (part + 1) // parts) for side in (a, b))
        for at, other, length in LCSseq.editops(a[i:i_end], b[j:j_end]).as_matching_blocks()[:-1]:
            yield i + at, j + other, length


def _anchors(a: list[int], b: list[int]) -> list[tuple[int, int]]:
    """Return the most items that each list has once, and that come in the same order in both."""
    counts, other_counts = Counter(a), Counter(b)
    places = {item: at for at, item in enumerate(b) if other_counts[item] == 1 == counts[item]}
    ends: list[int] = []  # for each length, the lowest place in `b` at which a chain that long ends
    before: dict[int, int | None] = {}
    for place in (places[item] for item in a if item in places):
        length = bisect_left(ends, place)
        ends[length : length + 1], before[place] = [place], ends[length - 1] if length else None
    in_a, found, last = {item: at for at, item in enumerate(a)}, [], ends[-1] if ends else None
    while last is not None:
        found.append((in_a[b[last]], last))
        last = before[last]
    return found[::-1]


def gaps(runs: list[Run]) -> Iterator[tuple[range, range, Run]]:
    """Yield what each list has of its own before each run, with that run."""
    i = j = 0
    for run in runs:
        yield range(i, run[0]), range(j, run[1]), run
        i, j = run[0] + run[2], run[1] + run[2]
