"""Takes the text out of whatever stands for a kernel. Objects are known by their members, so nothing is imported."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from textwrap import dedent
from typing import Any, NamedTuple

from irtool import api


class Kernel(NamedTuple):
    """`sizes` are those that are still to be given to the text at `path`.

    `native` is the compiler's own function or module. TileLang may also have a `target` and a pass `config` for it.
    """

    path: Path
    sizes: api.Sizes
    native: Any = None
    target: Any = None
    config: Mapping[str, Any] | None = None
    is_compiled: bool = False


def kernel_of(kernel: Any, sizes: api.Sizes, folder: Path) -> Kernel:
    """A text that is in no file yet is written into `folder`."""

    def saved(text: str) -> Path:
        is_python = re.search(r"^(?:import|from) \w", text, re.MULTILINE)
        (path := folder / f"kernel.{'py' if is_python else 'tir'}").write_text(text, encoding="utf-8")
        return path

    if isinstance(kernel, str) and ("\n" in kernel or not kernel):
        return Kernel(saved(dedent(kernel).lstrip("\n")), sizes)
    if isinstance(kernel, (str, os.PathLike)):
        return Kernel(Path(kernel).absolute(), sizes)
    if isinstance(kernel, api.Module):
        return Kernel(saved(api.text(kernel)), sizes)
    if hasattr(kernel, "script"):
        return Kernel(saved(kernel.script()), sizes, kernel)
    if is_compiled := hasattr(getattr(kernel, "prim_func", None), "script"):
        native = kernel.prim_func
    elif hasattr(kernel, "get_tir"):
        native, sizes = _instance(kernel, sizes)
    else:
        advice = ": call it, and pass the kernel that it makes" * callable(kernel)
        kinds = "text, a path, or a function, a module or a kernel of TVM or TileLang"
        raise TypeError(f"a kernel must be {kinds}, not {type(kernel).__name__}{advice}")
    target = getattr(kernel, "target", None)
    target, config = None if target == "auto" else target, getattr(kernel, "pass_configs", None)
    return Kernel(saved(native.script()), sizes, native, target, config, is_compiled)


def _instance(jit: Any, sizes: api.Sizes) -> tuple[Any, api.Sizes]:
    """Return the function that a `@tilelang.jit` makes of its arguments and its `T.const`s, and the other sizes."""
    constants = {
        name for names in re.findall(r"\.const\(([^)]*)\)", jit.func_source) for name in re.findall(r"\w+", names)
    }
    taken = {name: value for name, value in sizes.items() if name in jit.signature.parameters or name in constants}
    return jit.get_tir(**taken), {name: value for name, value in sizes.items() if name not in taken}


def target_name(target: Any) -> str:
    """Spell a target of TVM, or its dictionary, as irtool does."""
    if isinstance(target, str):
        return {"llvm": "c", "hip": "rocm"}.get(target, target)
    kind, attrs = (target["kind"], target) if isinstance(target, Mapping) else (target.kind.name, target.attrs)
    return f"cuda:{attrs['arch']}" if kind == "cuda" and "arch" in attrs else target_name(str(kind))
