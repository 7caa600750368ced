"""Lark's lexer for the grammar's terminals, made faster: one scan, and no count of lines and columns."""

import re
from collections.abc import Iterator

from lark import Token
from lark.exceptions import UnexpectedCharacters
from lark.indenter import Indenter
from lark.lexer import BasicLexer, LexerState


class _Token(Token):
    __slots__ = ()
    line = column = end_line = end_column = None


class Lexer(BasicLexer):
    __future_interface__ = 2  # so lark hands over slices of a text

    def lex(self, state: LexerState, parser_state: object) -> Iterator[Token]:
        patterns = {each.name: each.pattern.to_regexp() for each in self.terminals}
        ignored = "|".join(patterns.pop(name) for name in self.ignore_types)
        choices = "".join(f"(?P<{name}>{pattern})|" for name, pattern in patterns.items())
        part, new = state.text, str.__new__
        for match in re.compile(f"(?:{ignored})*+(?:{choices})").finditer(part.text, part.start, part.end):
            if (kind := match.lastgroup) is None:
                if match.end() < part.end:
                    raise UnexpectedCharacters(part.text, match.end(), 0, 0)  # type: ignore[no-untyped-call]
                return
            token = new(_Token, value := match[kind])
            token.type, token.value = kind, value
            token.start_pos, token.end_pos = match.span(kind)
            yield token


class PythonIndenter(Indenter):
    NL_type = "_NL"
    OPEN_PAREN_types = ("LPAR", "LSQB", "LBRACE")  # type: ignore[assignment]
    CLOSE_PAREN_types = ("RPAR", "RSQB", "RBRACE")  # type: ignore[assignment]
    INDENT_type = "_INDENT"
    DEDENT_type = "_DEDENT"
    tab_len = 8
