"""Text to a syntax tree, by the grammar in `formats/tir.lark`."""

import pkgutil
import sys
import warnings
import zlib
from ast import literal_eval
from contextlib import suppress
from functools import cache, partial
from typing import Any

import lark
from lark import Lark, TextSlice, Token
from lark.exceptions import UnexpectedCharacters, UnexpectedToken
from lark.indenter import DedentError

from irtool.diagnostics import Diagnostic, Span
from irtool.files import cache_folder, replacing
from irtool.ops.arithmetic import COMPARISON, OPERATIONS, UNARY
from irtool.syntax.lexer import Lexer, PythonIndenter
from irtool.syntax.limits import MAX_DEPTH, MAX_TERMS, too_deep, too_long
from irtool.syntax.mistakes import explain
from irtool.syntax.tree import Syntax

_PRECEDENCE = {spec.symbol: spec.precedence for spec in OPERATIONS if spec.symbol} | {"**": UNARY + 1}
_make: Any = partial(tuple.__new__, Syntax)  # half the cost of calling the class


def _span(first: Token | Syntax, last: Token | Syntax) -> Span:
    start = first.span[0] if isinstance(first, Syntax) else first.start_pos
    end = last.span[1] if isinstance(last, Syntax) else last.end_pos
    return start or 0, end or 0


def _name(token: Any) -> Syntax:
    made: Syntax = _make(("name", (token.start_pos, token.end_pos), token.value))
    return made


def _literal(token: Token) -> object:
    try:
        with warnings.catch_warnings(action="ignore"):
            return literal_eval(token)
    except (SyntaxError, ValueError):
        raise Diagnostic("syntax", "this literal is malformed", _span(token, token)) from None


class _Prefixed(list[Any]):
    """Prefix operators and then an operand, which the chain around them has yet to group."""


def _group(items: list[Any]) -> Syntax:
    """Group operator tokens and operands by precedence."""
    if len(items) == 3 and type(items[0]) is Syntax and type(items[2]) is Syntax:
        return _join(items[1].value, items[0], items[2])
    rest = [part for item in items for part in (item if type(item) is _Prefixed else [item])][::-1]

    def climb(weakest: int, depth: int) -> Syntax:
        left = rest.pop()
        if depth > MAX_DEPTH:
            raise too_deep(_span(left, left))
        if isinstance(left, Token):
            operand = climb(_PRECEDENCE["not"] if left == "not" else UNARY, depth + 1)
            left = Syntax("operator", _span(left, operand), (left.value, (operand,)))
        chained = False
        while rest and (level := _PRECEDENCE[rest[-1]]) >= weakest:
            symbol = rest.pop().value
            right = climb(UNARY if symbol == "**" else level + 1, depth + 1)
            if chained and level == COMPARISON:
                symbols, operands = left.parts
                if len(symbols) > MAX_DEPTH:
                    raise too_deep(left.span)
                left = Syntax("compare", _span(left, right), ((*symbols, symbol), (*operands, right)))
            else:
                left = _join(symbol, left, right)
            chained = level == COMPARISON
        grouped: Syntax = left
        return grouped

    return climb(0, 0)


def _join(symbol: str, left: Syntax, right: Syntax) -> Syntax:
    span = (left.span[0], right.span[1])
    if _PRECEDENCE[symbol] == COMPARISON:
        return Syntax("compare", span, ((symbol,), (left, right)))
    return Syntax("operator", span, (symbol, (left, right)))


class _Builder:
    """A method for each rule of the grammar. Lark calls it with the rule's parts as it reduces."""

    def name(self, parts: list[Any]) -> Syntax:
        return _name(parts[0])

    def number(self, parts: list[Any]) -> Any:
        token = parts[0]
        value = int(token) if token.isdecimal() and len(token) < 30 else _literal(token)
        return _make(("literal", (token.start_pos, token.end_pos), value))

    def string(self, parts: list[Any]) -> Syntax:
        first = parts[0]
        plain = len(parts) == 1 and first.count('"') == 2 and first[0] == '"' and "\\" not in first
        text = first[1:-1] if plain else "".join(str(_literal(token)) for token in parts)
        return Syntax("literal", _span(first, parts[-1]), text)

    def call(self, parts: list[Any]) -> Any:
        callee = parts[0]
        return _make(("call", (callee.span[0], parts[-1].end_pos), (callee, parts[1] if len(parts) == 3 else [])))

    def index(self, parts: list[Any]) -> Any:
        return _make(("index", (parts[0].span[0], parts[2].end_pos), (parts[0], parts[1])))

    def member(self, parts: list[Any]) -> Syntax:
        return Syntax("member", _span(*parts), (parts[0], parts[1].value))

    def first(self, parts: list[Any]) -> list[Any]:
        return parts

    statements = decorators = params = begin_chain = one_statement = first

    def more(self, parts: list[Any]) -> Any:
        parts[0].append(parts[2])
        return parts[0]

    def extend_chain(self, parts: list[Any]) -> Any:
        if len(parts[0]) > 2 * MAX_TERMS:  # without waiting for its end
            raise too_long(_span(parts[0][1], parts[0][1]))
        parts[0] += parts[1:]
        return parts[0]

    def grouped(self, parts: list[Any]) -> Syntax:
        return _group(parts[0] if type(parts[0]) is list else parts)

    def prefix(self, parts: list[Any]) -> _Prefixed:
        if type(parts[1]) is _Prefixed and len(parts[1]) > MAX_DEPTH:
            raise too_deep(_span(parts[0], parts[0]))
        return _Prefixed([parts[0], *parts[1]] if type(parts[1]) is _Prefixed else parts)

    def conditional(self, parts: list[Any]) -> Syntax:
        then, _, test, _, otherwise = parts
        return Syntax("conditional", _span(then, otherwise), (test, then, otherwise))

    def function_value(self, parts: list[Any]) -> Syntax:
        return Syntax("lambda", _span(parts[0], parts[2]), (parts[1] or [], parts[2]))

    def keyword(self, parts: list[Any]) -> Syntax:
        return Syntax("keyword", _span(*parts), (parts[0].value, parts[1]))

    def slice(self, parts: list[Any]) -> Syntax:
        start, colon, stop, step = parts
        return Syntax("slice", _span(start or colon, step or stop or colon), (start, stop, step))

    def parenthesised(self, parts: list[Any]) -> Syntax:
        return Syntax(parts[1].kind, _span(parts[0], parts[2]), parts[1].parts)

    def sequence(self, parts: list[Any]) -> Syntax:
        return Syntax("sequence", _span(parts[0], parts[-1]), parts[1:-1])

    def bare_tuple(self, parts: list[Any]) -> Syntax:
        return Syntax("sequence", _span(parts[0], parts[-1]), parts)

    def mapping(self, parts: list[Any]) -> Syntax:
        return Syntax("mapping", _span(parts[0], parts[-1]), list(zip(parts[1:-1:2], parts[2:-1:2], strict=True)))

    def targets(self, parts: list[Any]) -> list[Syntax]:
        return [_name(token) for token in parts]

    type_params = targets

    def param(self, parts: list[Any]) -> tuple[Syntax, Syntax | None]:
        return _name(parts[0]), parts[1]

    def start(self, parts: list[Any]) -> Any:
        return parts[0] if parts else []

    def function(self, parts: list[Any]) -> Syntax:
        decorators, keyword, name, type_params, params, result, body = parts
        return Syntax("function", _span(keyword, name), (decorators, name.value, type_params, params, result, body))

    def module(self, parts: list[Any]) -> Syntax:
        decorators, keyword, name, body = parts
        return Syntax("module", _span(keyword, name), (decorators, name.value, body))

    def loop(self, parts: list[Any]) -> Syntax:
        return Syntax("for", _span(parts[0], parts[2]), parts[1:])

    def while_loop(self, parts: list[Any]) -> Syntax:
        return Syntax("while", _span(parts[0], parts[1]), parts[1:])

    def branch(self, parts: list[Any]) -> Syntax:
        return Syntax("if", _span(parts[0], parts[1]), (parts[1], parts[2], parts[3] or []))

    def else_branch(self, parts: list[Any]) -> Any:
        return parts[1]

    def elif_branch(self, parts: list[Any]) -> list[Syntax]:
        return [self.branch(parts)]

    def scope(self, parts: list[Any]) -> Syntax:
        keyword, value, name, body = parts
        return Syntax("with", _span(keyword, value), (value, name and _name(name), body))

    def expression(self, parts: list[Any]) -> Syntax:
        return Syntax("expression", parts[0].span, parts[0])

    def assign(self, parts: list[Any]) -> Syntax:
        return Syntax("assign", _span(*parts), parts)

    def update(self, parts: list[Any]) -> Syntax:
        target, symbol, value = parts
        return self.assign([target, _join(symbol[:-1], target, value)])

    def declare(self, parts: list[Any]) -> Syntax:
        return Syntax("declare", _span(parts[0], parts[2] or parts[1]), parts)

    def assertion(self, parts: list[Any]) -> Syntax:
        return Syntax("assert", _span(parts[0], parts[1]), parts[1:])

    def nothing(self, parts: list[Any]) -> Syntax:
        return Syntax("nothing", _span(parts[0], parts[0]), None)

    def jump(self, parts: list[Any]) -> Syntax:
        keyword, value = parts
        if keyword == "return":
            return Syntax("return", _span(keyword, value or keyword), value)
        if value:
            raise Diagnostic("syntax", f"nothing can follow `{keyword}`", value.span)
        return Syntax("jump", _span(keyword, keyword), str(keyword))


@cache
def _parser() -> Lark:
    grammar = pkgutil.get_data("irtool.formats", "tir.lark") or b""
    # Lark's own cache is a pickle in the temporary folder, where any user could plant one, and is written in place.
    tables = cache_folder() / f"parser-{zlib.crc32(grammar):08x}-lark{lark.__version__}-{sys.implementation.cache_tag}"
    with suppress(Exception), tables.open("rb") as file:  # whatever is wrong with it, it is made again
        return Lark.load(file)
    parser = Lark(grammar.decode(), parser="lalr", lexer=Lexer, postlex=PythonIndenter(), transformer=_Builder())
    with suppress(OSError):
        tables.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(tables) as draft, draft.open("wb") as stream:
            parser.save(stream)
    return parser


def parse(text: str, span: Span | None = None) -> list[Syntax]:
    """Parse a source's text, or some of its lines with the newline before them."""
    part = TextSlice(text, *(span or (0, len(text))))
    try:
        statements: Any = _parser().parse(part)
    except (UnexpectedCharacters, UnexpectedToken, DedentError) as error:
        raise explain(error, part, _parser()) from None
    return list(statements)
