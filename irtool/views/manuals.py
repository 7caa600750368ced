"""Formats the list of the passes, and each one's manual."""

from textwrap import fill, indent
from typing import Final

from irtool.passes.registry import CPU_ONLY, DEFAULT_CHAIN, FRONT_ENDS, GPU_ONLY, Pass, find_pass, pass_names
from irtool.views.code import highlight
from irtool.views.styled import Styled, table

_WIDTH: Final = 80


def _wrapped(text: str) -> str:
    paragraphs = (fill(each, _WIDTH, break_on_hyphens=False) for each in text.strip().split("\n\n"))
    return "".join(f"\n{paragraph}\n" for paragraph in paragraphs if paragraph)


def passes_table() -> Styled:
    listing = table(["pass", "job"], [[name, find_pass(name).summary] for name in pass_names()], right=2)
    footer = (
        f"default: {', '.join(DEFAULT_CHAIN)}\n\n"
        f"Those before {DEFAULT_CHAIN[len(FRONT_ENDS)]} run only where they have work. "
        f"For the target c it leaves out {' and '.join(GPU_ONLY)}, and for a GPU {' and '.join(CPU_ONLY)}.\n\n"
        "`irtool passes NAME` explains one, with an example."
    )
    return [*listing, (_wrapped(footer), "")]


def pass_page(what: Pass) -> Styled:
    before, after = what.prose
    pieces = [(what.name, "bold"), ("\n" + _wrapped(before), "")]
    for label in ("Before", "After") if what.example("Before") else ():
        pieces += [
            ("\n", ""),
            (f"{label}:", "bold"),
            ("\n", ""),
            *highlight(indent(what.example(label), "    "), "tir"),
        ]
    pieces.append((_wrapped(after), ""))
    if what.options:
        rows = [[key, str(option.default).lower(), option.help] for key, option in what.options.items()]
        pieces += [("\n", ""), *table(["option", "default", "meaning"], rows, right=3)]
    return pieces
