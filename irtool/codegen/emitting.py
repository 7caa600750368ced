"""Writes functions that have nothing left to lower in the language of a target: at once, or in pieces."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from irtool.codegen.dialect import identifier
from irtool.codegen.program import Entry, Piece, Program
from irtool.diagnostics import UsageError
from irtool.ir.nodes import Function
from irtool.syntax.printer import Line
from irtool.syntax.spelling import Names
from irtool.target.devices import CPU, ROCM, Target


class Language(Protocol):
    def write(
        self, functions: Sequence[Function], stems: Mapping[str, str], target: Target
    ) -> tuple[Piece, list[Entry]]: ...

    def file_of(self, piece: Piece, target: Target) -> list[Line]: ...


def language_of(target: Target) -> Language:
    if target == ROCM:
        raise UsageError(f"irtool lowers and simulates for {target}, but emits only for cuda and c")
    if target == CPU:
        from irtool.codegen import c

        return c
    from irtool.codegen import cuda

    return cuda


def stems_of(functions: Sequence[Function]) -> dict[str, str]:
    """Return, for each function of one file, what its names in that file start with."""
    names = Names(())
    return {function.name: names.define(function, identifier(function.name)) for function in functions}


def emit_program(functions: Sequence[Function], target: Target) -> Program:
    language = language_of(target)
    piece, entries = language.write(functions, stems_of(functions), target)
    return Program(language.file_of(piece, target), entries)


def joined(pieces: Sequence[Piece]) -> Piece:
    return Piece(
        list(dict.fromkeys(each for piece in pieces for each in piece.definitions)),
        [each for piece in pieces for each in piece.types],
        [each for piece in pieces for each in piece.kernels],
        [each for piece in pieces for each in piece.functions],
        any(piece.has_workspace for piece in pieces),
    )
