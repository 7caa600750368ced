"""What TileLang's C++ templates do to threads and memory, as TIR functions that are linked like any other.

A wrong argument is what a miscompile gives them, so none is checked or put right: the model does what the code would.
Each takes the template's own arguments, and then the thread's number along x.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Final

from irtool.diagnostics import Source
from irtool.ir.types import DType
from irtool.link.definitions import Definition
from irtool.ops.arithmetic import identity_of
from irtool.syntax.context import Definitions
from irtool.syntax.reader import Script
from irtool.syntax.spelling import spell

_WARP: Final = 32
_ALL_LANES: Final = "T.uint32(4294967295)"
_COMBINERS: Final = {"Sum": "+", "Max": "max", "Min": "min", "BitAnd": "&", "BitOr": "|", "BitXor": "^"}
_ALLREDUCE: Final = re.compile(
    r"tl::AllReduce<tl::(?P<op>Sum|Max|Min|BitAnd|BitOr|BitXor)Op(?:Nan)?(?:_\w+x2)?"
    r", (?P<threads>\d{1,4}), (?P<scale>\d{1,4})"
    r"(?:, (?P<first>\d{1,4})(?:, (?:tl::SyncThreadsBarrier|tl::NamedBarrier<(?P<named>\d+)>|(?P<all>\d+))"
    r"(?:, (?P<batch>\d{1,3}), (?P<pitch>\d+))?)?)?>::(?P<method>run|run_hopper|run_batch)"
)
_SCAN: Final = re.compile(
    r"tl::Cum(?P<op>Sum|Max)(?:1D<(?:\d+)|2D<(?P<threads>\d+), (?P<axis>[01])), (?P<reverse>true|false)"
    r"(?:, (?P<first>\d+))?>::run"
)


@lru_cache(maxsize=256)
def template(name: str, dtype: DType, operands: int) -> Definition | None:
    """Return the model of an external function, for the type of its first operand or of what that points at."""
    lines: Iterator[str]
    if found := _ALLREDUCE.fullmatch(name):
        lines = _allreduce(found, dtype, operands)
    elif (found := _SCAN.fullmatch(name)) and operands in ((4, 6) if found["axis"] else (3,)):
        lines = _scan(found, dtype, operands)
    elif name in ("tl::Any", "tl::All"):
        lines = _search(name == "tl::Any", dtype)
    else:
        return None
    signature, *body = lines
    text = f"@T.prim_func(s_tir=True)\ndef model({signature}, tx: T.int32):\n    " + "\n    ".join(body)
    source = Source(name, text)
    return Definition(Script(source, Definitions({})).function("model"), source)


def _combined(op: str, a: str, b: str) -> str:
    return f"T.{op}({a}, {b})" if op.isalpha() else f"{a} {op} {b}"


def _arrays(dtype: DType, names: Sequence[str]) -> Iterator[str]:
    yield "size = T.int32()"
    yield from (f'{name} = T.decl_buffer((size,), "{dtype}", data={name}_pointer)' for name in names)


def _allreduce(given: re.Match[str], dtype: DType, operands: int) -> Iterator[str]:
    """A butterfly: through the workspace between two barriers while partners are in other warps, then by shuffles."""
    op, is_batch, first = _COMBINERS[given["op"]], given["method"] == "run_batch", int(given["first"] or 0)
    count = given["named"] or (given["all"] or given["threads"] if given["method"] == "run_hopper" else "")
    barriers = [f'T.tvm_storage_sync("shared"{f", {number}, {count}" * bool(count)})' for number in (1, 2)]
    workspace = ["workspace"] * (operands > 1)
    yield ", ".join(
        [
            "values_pointer: T.handle" if is_batch else f"value: T.{dtype}",
            *(f"{each}_pointer: T.handle" for each in workspace),
        ]
    )
    yield from _arrays(dtype, ["values"] * is_batch + workspace)
    if not is_batch:
        yield from (f'values = T.alloc_local((1,), "{dtype}")', "values[0] = value")
    each, cell = f"for at in range({given['batch'] or 1}):", f"at * {given['pitch'] or 0}"
    distance = int(given["threads"])
    while distance > max(1, int(given["scale"])):
        distance //= 2
        if distance >= _WARP:
            yield from (barriers[0], each, f"    workspace[{cell} + tx - {first}] = values[at]", barriers[1])
            other = f"workspace[{cell} + (tx - {first} ^ {distance})]"
        else:
            other = f"T.tvm_warp_shuffle_xor({_ALL_LANES}, values[at], {distance}, 32, 32)"
        yield from (each, f"    values[at] = {_combined(op, 'values[at]', other)}")
    yield "pass" if is_batch else "return values[0]"


def _scan(given: re.Match[str], dtype: DType, operands: int) -> Iterator[str]:
    """A warp takes a line, 32 elements at a time. Without pitches, a tile's rows are taken to lie end to end."""
    op, first, is_reverse = _COMBINERS[given["op"]], int(given["first"] or 0), given["reverse"] == "true"
    sizes = ("width",) if operands == 3 else ("height", "width", "source_pitch", "target_pitch")[: operands - 2]
    yield ", ".join(["source_pointer: T.handle, target_pointer: T.handle", *(f"{each}: T.int32" for each in sizes)])
    yield from _arrays(dtype, ["source", "target"])
    lines, length, row, column = (
        ("width", "height", "at", "line") if given["axis"] == "0" else ("height", "width", "line", "at")
    )
    warps, lines = (max(1, int(given["threads"]) // _WARP), lines) if given["axis"] else (1, "1")
    source, target = (
        f"{each}[{row} * {each + '_pitch' if operands == 6 else 'width'} + {column}]" for each in ("source", "target")
    )
    identity, segments = spell(identity_of(op, dtype)), f"({length} + 31) // 32"
    way, has_partner = ("down", "lane + (1 << level) < 32") if is_reverse else ("up", "lane >= 1 << level")
    yield from f"""\
lane: T.let = tx % 32
for turn in range(({lines} + {warps - 1}) // {warps}):
    line: T.let = turn * {warps} + (tx - {first}) // 32
    if line >= 0 and line < {lines}:
        carry: T.{dtype} = {identity}
        for segment in range({segments}):
            at: T.let = {f"({segments} - 1 - segment)" if is_reverse else "segment"} * 32 + lane
            total: T.{dtype} = T.if_then_else(at < {length}, {source}, {identity})
            for level in range(5):
                other: T.let = T.tvm_warp_shuffle_{way}({_ALL_LANES}, total, 1 << level, 32, 32)
                if {has_partner}:
                    total = {_combined(op, "total", "other")}
            total = {_combined(op, "total", "carry")}
            if at < {length}:
                {target} = total
            carry = T.tvm_warp_shuffle({_ALL_LANES}, total, {0 if is_reverse else 31}, 32, 32)""".split("\n")


def _search(wanted: bool, dtype: DType) -> Iterator[str]:
    """It goes through consecutive addresses, and stops at the first that decides."""
    yield "values_pointer: T.handle, count: T.int32"
    yield from _arrays(dtype, ["values"])
    yield "for at in range(count):"
    yield f"    if values[at] {'!=' if wanted else '=='} T.{dtype}(0):"
    yield f"        return T.bool({wanted})"
    yield f"return T.bool({not wanted})"
