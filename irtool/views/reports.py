"""Formats diagnostics for a terminal, as rustc does."""

from itertools import groupby
from typing import Final

from irtool.diagnostics import Diagnostic, Span
from irtool.views.styled import Styled, columns

_GUTTER: Final = "bold blue"
_ERROR: Final = "bold red"
_WARNING: Final = "bold yellow"
_WIDTH: Final = 140


def headline(kind: str, message: str) -> Styled:
    style = {"note": "bold", "warning": _WARNING}.get(kind.partition("[")[0], _ERROR)
    return [(kind, style), (f": {printable(message)}", "bold" * (style is _ERROR)), ("\n", "")]


def report(error: Diagnostic) -> Styled:
    """Lay out a diagnostic, and after it the others that came with it."""
    pieces, margin = headline(f"{'warning' if error.is_warning else 'error'}[{error.code}]", error.message), " "
    if (source := error.source) and error.labels:
        places = [(*source.locate(span[0]), span, text, at == 0) for at, (span, text) in enumerate(error.labels)]
        margin = " " * len(str(max(place[0] for place in places)))
        pieces += [(f"{margin}--> ", _GUTTER), (f"{printable(source.name)}:{places[0][0]}:{places[0][1]}\n", "")]
        pieces += [(f"{margin} |", _GUTTER), ("\n", "")]
        last = None
        for number, group in groupby(sorted(places), key=lambda place: place[0]):
            pieces += [("...", _GUTTER), ("\n", "")] if last and number > last + 1 else []
            pieces += _excerpt(margin, number, [place[1:] for place in group], _WARNING if error.is_warning else _ERROR)
            last = number
    notes = [f"this happens {error.times:,} times"] * (error.times > 1) + error.notes
    for kind, text in [*(("note", note) for note in notes), ("help", error.help)]:
        pieces += [(f"{margin} = ", _GUTTER), (kind, "bold"), (f": {printable(text)}\n", "")] if text else []
    return pieces + [piece for other in error.others for piece in (("\n", ""), *report(other))]


def printable(text: str) -> str:
    """Keep the user's text from acting on the terminal."""
    return "".join(char if char.isprintable() else "    " if char == "\t" else "\ufffd" for char in text)


def _excerpt(margin: str, number: int, labels: list[tuple[int, str, Span, str, bool]], style: str) -> Styled:
    """Show one line, or the part of a long one where its labels begin, with each label under it."""
    line = labels[0][1].rstrip()
    cut = max(0, labels[0][0] - _WIDTH // 3) if len(line) > _WIDTH else 0
    shown = "..." * bool(cut) + line[cut : cut + _WIDTH] + "..." * (len(line) > cut + _WIDTH)
    pieces = [(f"{number:>{len(margin)}} | ", _GUTTER), (f"{printable(shown)}\n", "")]
    for column, _, (start, end), text, is_primary in labels:
        at = min(column - 1 - cut + 3 * bool(cut), len(shown))
        marks = ("^" if is_primary else "-") * max(1, columns(printable(shown[at : at + end - start])))
        pieces += [(f"{margin} | ", _GUTTER), (" " * columns(printable(shown[:at])), "")]
        pieces += [(f"{marks} {printable(text)}".rstrip(), style if is_primary else _GUTTER), ("\n", "")]
    return pieces
