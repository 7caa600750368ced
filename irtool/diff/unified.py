"""Writes the plain unified diff that `patch` takes."""

from collections.abc import Sequence

from irtool.diff.matching import common_runs, gaps


def unified_diff(before: Sequence[str], after: Sequence[str], titles: tuple[str, str], context: int = 3) -> str:
    """Return the diff of two lists of lines, or nothing if they are the same."""
    hunks: list[list[tuple[range, range]]] = []
    for removed, added, _ in gaps(common_runs(before, after)) if before != after else ():
        if hunks and removed.start - hunks[-1][-1][0].stop <= 2 * context:
            hunks[-1] += [(removed, added)] if removed or added else []
        elif removed or added:
            hunks.append([(removed, added)])
    lines = [f"--- {titles[0]}", f"+++ {titles[1]}"] if hunks else []
    for changes in hunks:
        lead, trail = min(context, changes[0][0].start), min(context, len(before) - changes[-1][0].stop)
        extents = (
            _extent(first.start - lead, last.stop + trail) for first, last in zip(changes[0], changes[-1], strict=True)
        )
        lines.append("@@ -{} +{} @@".format(*extents))
        at = changes[0][0].start - lead
        for removed, added in changes:
            lines += [f" {line}" for line in before[at : removed.start]]
            lines += [f"-{line}" for line in before[removed.start : removed.stop]]
            lines += [f"+{line}" for line in after[added.start : added.stop]]
            at = removed.stop
        lines += [f" {line}" for line in before[at : at + trail]]
    return "".join([f"{line}\n" for line in lines])


def _extent(start: int, stop: int) -> str:
    return f"{stop}" if stop - start == 1 else f"{start + (stop > start)},{stop - start}"
