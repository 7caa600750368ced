"""What to say about a `T.name` that means nothing where it stands."""

from collections.abc import Iterable
from functools import cache

from irtool.diagnostics import Diagnostic, suggest
from irtool.ir.operation import StatementOp, spelled
from irtool.ir.types import SCALARS
from irtool.ops.composite import Composite
from irtool.syntax.tree import Syntax

_ALONE = "on a line of its own"
_PLACES = {
    "after `for ... in`": "serial parallel vectorized unroll thread_binding grid",
    "after `with`": "sblock block",
    "directly inside a block": "init where reads writes sblock_attr block_attr",
    "directly inside a block, after `name =`": "axis.spatial axis.reduce axis.remap axis.S axis.R",
    "at the top of a function": "func_attr",
    "after `name =`": "alloc_buffer alloc_local alloc_shared sblock_alloc_buffer allocate decl_buffer match_buffer "
    "Buffer launch_thread env_thread",
    _ALONE: "assume attr evaluate tvm_thread_allreduce",
    "in a tile operation": "region",
    "in an allocation, after `layout=`": "Fragment",
    "in the place of a composite reduction's element": "state",
}
# TVM's and TileLang's own names, which a suggestion would only mislead about.
_FOREIGN = (
    *("tvm_", "ptx", "cuda.", "mbarrier", "mma", "call_", "atomic", "address_of", "gemm", "tma", "wgmma", "finalize"),
    *(
        "iter_var",
        "realize",
        "allocate_const",
        "ret",
        "Range",
        "Call",
        "hint",
        "thread_",
        "lookup_",
        "print_",
        "tirx.",
        "max2",
        "min2",
        "add2",
        "sub2",
        "mul2",
        "__",
    ),
)

FRONT_END = ("Tensor", "Kernel", "Parallel", "Pipelined", "alloc_fragment")
"""TileLang's Python, which never stands in what it prints."""


def _places() -> dict[str, str]:
    places = {name: place for place, names in _PLACES.items() for name in names.split()}
    for name, (op, *_) in spelled().items():
        if isinstance(op, StatementOp) and not op.has_result:
            places[name] = _ALONE
        elif isinstance(op, Composite):
            places[name] = "alone after `B[i] =`, with `B[i]` as its first operand"
    return places


@cache
def _misspelled(name: str, known: tuple[str, ...]) -> str:
    is_foreign = name.startswith(_FOREIGN) and not suggest(name, known, closeness=0.96)
    return "" if is_foreign else suggest(name, known, closeness=0.75).replace("`", "`T.", 1)


def unknown_builtin(name: str, syntax: Syntax, functions: Iterable[str]) -> Diagnostic:
    """An `unsupported` one may be a builtin that irtool has no record of."""
    if name in FRONT_END:
        message = f"`T.{name}` is TileLang's Python, which is read only from a Python file"
        return Diagnostic("unsupported", message, syntax.span, help="give the file a name that ends in `.py`")
    if name in (places := _places()):
        return Diagnostic("syntax", f"`{syntax.parts}` cannot stand here", syntax.span, help=f"it goes {places[name]}")
    known = [*places, *spelled(), *functions, *SCALARS]
    if name in known:
        return Diagnostic("type", f"`{syntax.parts}` must be called", syntax.span)
    if near := _misspelled(name, tuple(known)):
        return Diagnostic("type", f"unknown name `{syntax.parts}`", syntax.span, help=near)
    return Diagnostic("unsupported", f"`{syntax.parts}` is not supported", syntax.span)
