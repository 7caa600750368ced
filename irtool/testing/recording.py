"""Writes the IR after each pass that TVM or TileLang runs, into a folder for each compilation.

A pass context of its own would lose the user's, and TileLang opens its own anyway. So each pass that Python calls is
given one more instrument, in whichever context is current, for as long as it runs.
"""

import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import Any
from unittest.mock import patch


class _Compilation:
    """The passes that each take what earlier ones gave."""

    def __init__(self, folder: Path, module: Any) -> None:
        self._dumps, self._numbers = folder / "dumps", count()
        self._dumps.mkdir(parents=True)
        self._latest: dict[str, Any] = {}
        self.dump("input", module)

    def dump(self, name: str, module: Any) -> None:
        name = re.sub(r"[^\w.+-]", "_", name)[:100]
        (self._dumps / f"{next(self._numbers):03}_{name}.py").write_text(module.script(), encoding="utf-8")

    def note(self, module: Any) -> None:
        self._latest |= _functions(module)

    def goes_on_with(self, module: Any) -> bool:
        """A driver may take a module apart, as into its host's half and its device's."""
        return all(
            name in self._latest and each.same_as(self._latest[name]) for name, each in _functions(module).items()
        )


def _functions(module: Any) -> dict[str, Any]:
    return {str(var.name_hint): function for var, function in module.functions.items()}


class _Thread(threading.local):
    """TVM's pass contexts are each thread's own too."""

    def __init__(self) -> None:
        self.compilations: list[_Compilation] = []
        self.running: _Compilation | None = None


@contextmanager
def recording(folder: Path) -> Iterator[list[Path]]:
    """Yield a list that gains a folder for each compilation in the block. Each holds a folder `dumps`."""
    folders: list[Path] = []
    with ExitStack() as stack:
        if tvm := sys.modules.get("tvm"):
            recorded = _recorded(tvm, folder, folders)
            stack.enter_context(patch.object(tvm.transform.Pass, "__call__", recorded))
        if tilelang := sys.modules.get("tilelang"):
            stack.enter_context(_without_caches(tilelang))
        yield folders


def _recorded(tvm: Any, folder: Path, folders: list[Path]) -> Callable[[Any, Any], Any]:
    """Return what takes the place of calling a pass."""
    call, thread, numbers = tvm.transform.Pass.__call__, _Thread(), count(1)

    class Dumper:
        def run_after_pass(self, module: Any, info: Any) -> None:
            if thread.running:
                thread.running.dump(str(info.name), module)

    instrument = tvm.ir.instrument.pass_instrument(Dumper)()

    def compilation_of(module: Any) -> _Compilation:
        found = next((each for each in reversed(thread.compilations) if each.goes_on_with(module)), None)
        if not found:
            folders.append(own := folder / f"compilation-{next(numbers)}")
            thread.compilations.append(found := _Compilation(own, module))
        return found

    def recorded(one_pass: Any, module: Any) -> Any:
        with _instrumented(tvm.transform.PassContext.current(), instrument):
            if thread.running or not isinstance(module, tvm.IRModule):
                return call(one_pass, module)
            thread.running = compilation = compilation_of(module)
            try:
                compilation.note(result := call(one_pass, module))
            finally:
                thread.running = None
            return result

    return recorded


@contextmanager
def _instrumented(context: Any, instrument: Any) -> Iterator[None]:
    """`override_instruments` would restart the user's own, and so clear a timer. The field's setter does not."""
    own = list(context.instruments)
    if any(each.same_as(instrument) for each in own):
        yield
        return
    field = next(each for each in type(context).__tvm_ffi_type_info__.fields if each.name == "instruments")
    field.setter(context, [*own, instrument])
    try:
        yield
    finally:
        field.setter(context, own)


@contextmanager
def _without_caches(tilelang: Any) -> Iterator[None]:
    """A cached kernel runs no pass. Besides the cache on disk, each `@tilelang.jit` keeps those that it has made."""
    jit, cleared = sys.modules["tilelang.jit"].JITImpl, dict[int, Any]()
    call = jit.__call__

    def afresh(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if id(self) not in cleared:
            cleared[id(self)] = self
            self._kernel_cache.clear()
            self._call_form_cache.clear()
        return call(self, *arguments, **keywords)

    with ExitStack() as stack:
        if tilelang.is_cache_enabled():
            tilelang.disable_cache()
            stack.callback(tilelang.enable_cache)
        stack.enter_context(patch.object(jit, "__call__", afresh))
        yield
