"""Highlights printed IR and CUDA, in the terminal's own colours, which suit light and dark themes."""

import re
from functools import cache
from typing import Final

from irtool.views.styled import Styled

_COMMON = r"""(?P<string>"(?:\\.|[^"\\])*")|(?P<number>(?<![\w.])(?:0x[\da-f]+|\d[\d.]*(?:e[-+]?\d+)?)[fuUL]*)"""
TOKENS: Final = {
    "tir": rf"{_COMMON}|(?P<builtin>@?\b[TI]\.[\w.]+|\brange\b)"
    r"|(?P<keyword>\b(?:def|class|for|in|if|elif|else|with|as|while|assert|lambda|and|or|not|True|False|None)\b)",
    "cuda": rf"(?P<comment>//.*)|{_COMMON}|(?P<builtin>^ *#.*|\b__\w+|\b(?:thread|block)Idx\.[xyz])"
    r"|(?P<keyword>\b(?:extern|void|const|for|if|else|while|return|template|class|struct|inline)\b)",
}
_STYLES: Final = {"string": "green", "number": "cyan", "builtin": "blue", "keyword": "magenta", "comment": "dim"}


@cache
def _pattern(language: str) -> re.Pattern[str]:
    return re.compile(TOKENS[language], re.MULTILINE)


def highlight(text: str, language: str) -> Styled:
    pieces, at = [], 0
    for match in _pattern(language).finditer(text):
        pieces += [(text[at : match.start()], ""), (match[0], _STYLES[match.lastgroup or ""])]
        at = match.end()
    return [*pieces, (text[at:], "")]
