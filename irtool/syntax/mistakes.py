"""Lark's errors, put in the user's terms."""

from contextlib import suppress

from lark import Lark, TextSlice, Token
from lark.exceptions import LarkError, UnexpectedCharacters, UnexpectedToken
from lark.indenter import DedentError

from irtool.diagnostics import Diagnostic

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_HEADERS = ("FOR", "IF", "ELIF", "ELSE", "WITH", "WHILE", "DEF", "CLASS")


def explain(
    error: UnexpectedCharacters | UnexpectedToken | DedentError, part: TextSlice[str], parser: Lark
) -> Diagnostic:
    text = part.text
    if isinstance(error, UnexpectedCharacters):
        at = error.pos_in_stream or 0
        if text[at] in "\"'":
            return Diagnostic("syntax", "this string is never closed", (at, text.index("\n", at)))
        if text[at] == "\x1b":
            return Diagnostic(
                "syntax",
                "the file holds terminal colour codes",
                (at, at + 1),
                help="save `mod.script()`, not `mod.show()`",
            )
        shown = f"`{text[at]}`" if text[at].isascii() and text[at].isprintable() else f"U+{ord(text[at]):04X}"
        return Diagnostic("syntax", f"unexpected character {shown}", (at, at + 1))

    token = error.token if isinstance(error, UnexpectedToken) else None
    before = _tokens_before(token, part, parser)
    if token is None or token.type == "_INDENT":
        at = (token or before[-1]).end_pos or 0
        message = "unexpected indentation" if token is not None else "this line's indentation matches no line above it"
        advice = "the file has tabs: indent with tabs or with spaces, not both" if "\t" in text else ""
        return Diagnostic("syntax", message, (at, at + 1), help=advice)

    assert isinstance(error, UnexpectedToken)
    written = [each for each in before if not each.type.startswith("_") or each.type in ("_IN", "_AS")]
    end = (written[-1].end_pos or 0) if written else 0
    place = (token.start_pos or 0, token.end_pos or 0)
    if opener := _unclosed(written):
        at = opener.start_pos or 0
        is_on_later_line = "\n" in text[written[-1].start_pos : place[0]]
        if token.type in ("$END", "_DEDENT") or (is_on_later_line and token not in _CLOSERS.values()):
            label = f"expected `,` or `{_CLOSERS[opener]}` after this"
            return Diagnostic(
                "syntax", f"this `{opener}` is never closed", (at, at + 1), also=[((end - 1, end), label)]
            )
        return Diagnostic("syntax", f"unexpected `{token}`", place, also=[((at, at + 1), f"inside this `{opener}`")])
    if "_INDENT" in error.expected and written:
        return Diagnostic("syntax", "expected an indented body after this line", (end - 1, end))
    if token.type in ("_NL", "$END", "_DEDENT"):
        line = before[
            max((i for i, each in enumerate(before) if each.type in ("_NL", "_INDENT", "_DEDENT")), default=-1) + 1 :
        ]
        lacks_colon = line and line[0].type in _HEADERS and "COLON" in error.expected
        return Diagnostic("syntax", "expected `:`" if lacks_colon else "this line ends too early", (end, end + 1))
    return Diagnostic("syntax", f"unexpected `{token.splitlines()[0]}`", place)


def _tokens_before(stop: Token | None, text: TextSlice[str], parser: Lark) -> list[Token]:
    tokens = []
    with suppress(LarkError, AssertionError):  # the indenter asserts that brackets balance
        for token in parser.lex(text):
            if stop is not None and (token.start_pos, token.type) == (stop.start_pos, stop.type):
                break
            tokens.append(token)
    return tokens


def _unclosed(tokens: list[Token]) -> Token | None:
    stack = []
    for token in tokens:
        if token in _CLOSERS:
            stack.append(token)
        elif token in _CLOSERS.values() and stack:
            stack.pop()
    return stack[-1] if stack else None
