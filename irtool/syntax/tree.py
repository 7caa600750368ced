"""The syntax tree: Python's shapes, before any name has a meaning."""

from typing import Any, Literal, NamedTuple, TypeAlias

from irtool.diagnostics import Span

Kind: TypeAlias = Literal[
    # Expressions, with their parts
    "name",  # dotted text
    "literal",  # a number or a string
    "operator",  # symbol, operands
    "compare",  # symbols, operands: a < b <= c
    "conditional",  # test, then, otherwise
    "call",  # callee, arguments
    "member",  # value, name: A[i].astype
    "keyword",  # name, value
    "index",  # base, subscripts
    "slice",  # start, stop, step: any may be None
    "sequence",  # items
    "mapping",  # pairs
    "lambda",  # names, value
    # Statements
    "function",  # decorators, name, type parameters, (name, annotation) pairs, result type or None, body
    "module",  # decorators, name, body
    "for",  # names, iterable, body
    "while",  # test, body
    "if",  # test, body, else body
    "with",  # value, name or None, body
    "expression",  # value
    "assign",  # target, value
    "declare",  # target, annotation, value or None
    "assert",  # test, message or None
    "jump",  # "break" or "continue"
    "return",  # value or None
    "nothing",  # pass, or an import
]


class Syntax(NamedTuple):
    """A compound statement's span covers its first line."""

    kind: Kind
    span: Span
    parts: Any
