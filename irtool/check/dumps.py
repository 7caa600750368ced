"""Follows each function through a compiler's dumps, from the first that holds it to the last.

A build's dumps are not all of one module. Relax passes add and remove TIR functions, constants are folded by builds
of their own, and the last passes get only the host's half or the device's, which is linked with the latest other half.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final, NamedTuple

from irtool.diagnostics import Diagnostic, Source, UsageError
from irtool.ir.equal import structurally_equal
from irtool.ir.nodes import Function, Module
from irtool.ir.types import DType
from irtool.link.modules import linked
from irtool.progress import advance
from irtool.syntax.reader import Script

_DUMP: Final = re.compile(r"(\d+)[-_.].*\.(?:tir|py|txt)")
_IS_KERNEL: Final = re.compile(r'"calling_conv": 2\b|\.kernel_launch_params"')
_IS_A_PIECE: Final = re.compile(r"^\s*def \w+\(\):", re.MULTILINE)
"""TileLang simplifies the code for a `T.gemm` by itself, as a function with no parameters, before it puts that in."""
_NO_MEANING: Final = ("global_symbol", "op_pattern", "tirx.is_entry_func", "tirx.is_host_func", "tirx.is_scheduled")
_IS_PACKED: Final = re.compile(r'"calling_conv": 1\b')


class NoFunction(UsageError):
    """The dumps hold nothing to check."""


class Version(NamedTuple):
    """A function as one dump has it, or the reason why it cannot be read, and the text that its spans are in."""

    title: str
    function: Function | Diagnostic
    source: Source | None


@dataclass
class History:
    """`texts` are those that the last version was linked from, by name."""

    name: str
    versions: list[Version] = field(default_factory=list)
    texts: dict[str, str] = field(default_factory=dict)
    may_end: bool = False
    """Whether it is no loss if no later dump holds the function."""
    missed: str = ""
    """The first dump since the last version."""


def version_in(module: Module, name: str, title: str) -> Version:
    """Another compiler may have renamed a module's only function."""
    own = {each.name: each for each in module.functions} | module.faults
    found = next(iter(own.values())) if len(own) == 1 else own.get(name)
    return Version(title, found or _missing(name), module.source)


def _missing(name: str) -> Diagnostic:
    return Diagnostic("unsupported", f"there is no function `{name}` here", None)


def _means_the_same(before: Function | Diagnostic, after: Function) -> bool:
    """Tell whether a pass changed no more than attributes that no run depends on, or host code that linking removes."""
    return isinstance(before, Function) and structurally_equal(_meaning(before), _meaning(after))


def _meaning(function: Function) -> tuple[object, ...]:
    names = tuple(each.name for each in (*function.params, *function.sizes))
    attrs = {key: value for key, value in function.attrs.items() if key not in _NO_MEANING}
    return names, function.params, function.sizes, attrs, function.body


def _buffers(function: Function) -> list[tuple[DType, int]]:
    return [(each.dtype, len(each.shape)) for each in function.buffer_params]


def read_dumps(folder: Path, read: Callable[[Path], Script]) -> Iterator[tuple[str, Script | Diagnostic]]:
    """Yield a folder's numbered files in order. One with the same text as the last is the same script."""
    numbered = [(int(found[1]), path) for path in folder.iterdir() if (found := _DUMP.fullmatch(path.name))]
    if not numbered:
        raise UsageError(f"{folder} holds no numbered dumps, such as 00_input.tir or 003_LowerInitBlock.py")
    last: tuple[bytes, Script | Diagnostic] | None = None
    for at, (_, path) in enumerate(sorted(numbered)):
        advance(at / len(numbered))
        if (text := path.read_bytes()) != (last and last[0]) or not last:
            try:
                last = text, read(path)
            except Diagnostic as error:
                last = text, error
        yield path.stem, last[1]


class Histories:
    """`bind` gives a function the user's sizes. With `only`, no function of another name is followed."""

    def __init__(self, bind: Callable[[Function], Function], only: str | None) -> None:
        self._bind, self._only = bind, only
        self._all: list[History] = []
        self._live: dict[str, History] = {}
        self._scripts: dict[str, Script] = {}
        """The latest that holds each function."""
        self._is_closed = False
        self.has_relax = False

    def start(self, source: Module) -> None:
        """Follow the functions of a source, and no others."""
        for name in (*(each.name for each in source.functions), *source.faults):
            self._open(name).versions.append(version_in(source, name, "source"))
        self._is_closed = True

    def _open(self, name: str) -> History:
        self._all.append(history := History(name))
        self._live[name] = history
        return history

    def follow(self, dumps: Iterable[tuple[str, Script | Diagnostic]]) -> list[History]:
        for title, script in dumps:
            if isinstance(script, Script):
                self._add(title, script)
                continue
            if not self._all:
                raise script
            for history in self._live.values():
                history.versions.append(Version(title, script, script.source))
        for history in self._all:
            if history.missed and not history.may_end:
                history.versions.append(Version(history.missed, _missing(history.name), None))
        return self._all

    def _add(self, title: str, script: Script) -> None:
        is_first = not self._scripts
        self.has_relax |= bool(script.relax)
        self._scripts |= dict.fromkeys(script.texts, script)
        for name, history in list(self._live.items()):
            if self._is_another(history, script):
                del self._live[name]
            elif not script.texts.keys().isdisjoint({name, *history.texts}):
                self._extend(history, title, script)
            else:
                history.missed = history.missed or title
        called = {name for history in self._live.values() for name in history.texts}
        new = [
            self._extend(History(name), title, script)
            for name, text in ({} if self._is_closed else script.texts).items()
            if name not in self._live and name not in called and self._only in (None, name)
            if is_first or not (_IS_KERNEL.search(text) or _IS_A_PIECE.search(text))
        ]
        called = {name for history in new for name in history.texts if name != history.name}
        for history in (each for each in new if each.name not in called):
            self._all.append(history)
            self._live[history.name] = history

    def _is_another(self, history: History, script: Script) -> bool:
        """Tell whether a name is now free for, or stands for, another function."""
        name, before = history.name, history.versions[-1].function
        if self._is_closed or (text := script.texts.get(name)) == history.texts.get(name):
            return False
        if text is None:
            return bool(script.relax) and history.may_end
        if _IS_PACKED.search(history.texts[name]):
            return not _IS_PACKED.search(text)
        try:  # a Relax pass may change a function's parameters, along with its calls
            return (
                bool(script.relax)
                and isinstance(before, Function)
                and _buffers(before) != _buffers(script.function(name))
            )
        except Diagnostic:
            return False

    def _extend(self, history: History, title: str, script: Script) -> History:
        name, scripts, called = history.name, self._scripts, set[str]()
        if history.texts and all(scripts[each].texts[each] == text for each, text in history.texts.items()):
            version = history.versions[-1]._replace(title=title)
        else:
            try:
                function = self._bind(linked(scripts[name], name, scripts, script, called))
                is_same = history.versions and _means_the_same(history.versions[-1].function, function)
                version = (
                    history.versions[-1]._replace(title=title) if is_same else Version(title, function, script.source)
                )
            except Diagnostic as fault:
                version, called = Version(title, fault, fault.source), called | history.texts.keys()
            history.texts = {each: scripts[each].texts[each] for each in (name, *called)}
        history.versions.append(version)
        history.missed, history.may_end = "", bool(script.relax or _IS_PACKED.search(history.texts[name]))
        return history
