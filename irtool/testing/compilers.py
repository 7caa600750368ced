"""Has TVM or TileLang lower a function, with no GPU and no nvcc."""

import sys
from collections.abc import Mapping
from typing import Any

from irtool.target.devices import parse_target


def lower(native: Any, target: Any, config: Mapping[str, Any] | None = None) -> None:
    """TileLang brings a TVM of its own, so the function is TileLang's if that has been imported."""
    import tvm

    tilelang = sys.modules.get("tilelang")
    if target is None or isinstance(target, str):
        kind = (machine := parse_target(target or "cuda")).kind
        target = {"kind": "cuda", "arch": (target or "").partition(":")[2] or f"sm_{machine.sm}"}
        target = (
            target if kind == "cuda" else {"c": "c" if tilelang else "llvm", "rocm": "hip" if tilelang else kind}[kind]
        )
    target = tvm.target.Target(target)
    if tilelang is None:
        tvm.compile(native, target)
        return
    own = (getattr(native, "attrs", None) or {}).get("tilelang_pass_configs", {})
    with tvm.transform.PassContext(opt_level=3, config={**own, **(config or {})}), target:  # as `tilelang.compile` does
        tilelang.lower(native, target=target)
