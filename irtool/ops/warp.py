"""Operators that the lanes of a warp apply together. The first operand is the mask of those lanes."""

from collections.abc import Callable, Sequence
from typing import Any, Final

from irtool.ir.build import int_value
from irtool.ir.nodes import Const, Expr
from irtool.ir.operation import Operator
from irtool.ir.types import BOOL, INT32, UINT32, DType


class WarpOp(Operator):
    is_collective = True

    def implied(self, spelling: str) -> tuple[Expr, ...]:
        """Return the last operands, which a spelling leaves out."""
        return ()

    def result_type(self, args: Sequence[Expr]) -> DType:
        return args[1].dtype

    def misuse(self, args: Sequence[Expr], result: DType) -> str:
        if not all(each.dtype.is_int and each.dtype.lanes == 1 for each in (*args[:1], *args[2:])):
            return "takes integers for its mask, lane and width"
        return "" if self.result_type(args) is result else f"of {self.result_type(args)} is not {result}"


class Shuffle(WarpOp):
    """Takes a mask, a value, a lane or a distance, a width and, in TVM's own spelling, the warp's size."""

    arity: int = 5
    cuda: str
    source: Callable[[Any, Any, Any], Any]
    """Gives, from arrays of lanes, amounts and widths, the lane to read. One that leaves its segment reads itself."""

    def implied(self, spelling: str) -> tuple[Expr, ...]:
        return () if spelling == self.name else (Const(32, INT32),) * (self.arity - 4)

    def warp_size(self, args: Sequence[Expr]) -> int | None:
        return int_value(args[4]) if args[4:] else 32


class WarpReduction(WarpOp):
    """Combines a 32-bit integer over a mask's lanes. It is spelled as an external call of CUDA's function."""

    arity: int = 2
    sm: int = 80
    combiner: str

    def misuse(self, args: Sequence[Expr], result: DType) -> str:
        is_word = result.is_int and result.bits == 32 and result.lanes == 1
        return super().misuse(args, result) if is_word else f"takes a 32-bit integer, not {result}"


class ActiveMask(WarpOp):
    def result_type(self, args: Sequence[Expr]) -> DType:
        return UINT32

    def misuse(self, args: Sequence[Expr], result: DType) -> str:
        return ""


class Election(WarpOp):
    def result_type(self, args: Sequence[Expr]) -> DType:
        return BOOL


def in_ptx(definition: str) -> str:
    return f"#ifndef __IRTOOL_EMULATOR__  // which has its own\n__device__ inline {definition}\n#endif"


def _in_cuda(function: str) -> tuple[str, str]:
    """Return the spellings of one of CUDA's functions after `LowerIntrin`."""
    return f"cuda.{function}", f"tir.cuda.{function}"


def _shuffles(way: str, source: Callable[[Any, Any, Any], Any], summary: str) -> list[Shuffle]:
    def within_segment(lane: Any, amount: Any, width: Any) -> Any:
        first, wanted = lane // width * width, source(lane, amount, width)
        # The hardware lets a butterfly read from an earlier segment, but not from a later one.
        is_inside = (wanted < first + width) & ((wanted >= first) | (way == "_xor"))
        return lane + (wanted - lane) * is_inside

    cuda = f"__shfl{way}_sync"
    return [
        Shuffle(name=names[0], spellings=names, arity=arity, cuda=cuda, source=within_segment, summary=summary)
        for names, arity in (((f"tvm_warp_shuffle{way}", f"shfl{way}_sync"), 5), (_in_cuda(cuda), 4))
    ]


ELECT: Final = Election(
    name="ptx_elect_sync",
    summary="True in one of a mask's lanes",
    arity=1,
    sm=90,
    helpers={
        "cuda elect_one": in_ptx("""bool $name(unsigned mask) {
  unsigned elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, %1; selp.u32 %0, 1, 0, p; }" : "=r"(elected) : "r"(mask));
  return elected;
}""")
    },
)
REDUCTION_WITH: Final = {
    op: WarpReduction(name=f"__reduce_{name}_sync", combiner=op, summary="Combines a mask's lanes")
    for name, op in {"add": "+", "min": "min", "max": "max", "and": "&", "or": "|", "xor": "^"}.items()
}

OPERATIONS: Final = (
    *_shuffles("", lambda lane, amount, width: lane // width * width + amount % width, "The value in a given lane"),
    *_shuffles("_up", lambda lane, amount, _: lane - amount, "The value in a lower lane"),
    *_shuffles("_down", lambda lane, amount, _: lane + amount, "The value in a higher lane"),
    *_shuffles("_xor", lambda lane, amount, _: lane ^ amount, "The value in the lane that differs in some bits"),
    *(
        ActiveMask(name=names[0], spellings=names, arity=0, summary="The warp's lanes that take this branch")
        for names in (("tvm_warp_activemask",), _in_cuda("__activemask"))
    ),
    ELECT,
    *REDUCTION_WITH.values(),
)
