"""Write out what TileLang makes of indices outside a buffer.

In a TileLang program, which has a block named `tilelang_root`, an index that is surely negative counts from the end.
Outside a global buffer a load gives 0, and a store does nothing. Each access that may need it gets a guard, but for
those of tile statements, which get theirs later. The block is then renamed.
A list of passes that starts with another one does this as a part of it.

Before:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((50,), "float32"), B: T.Buffer((64,), "float32")):
        tx = T.launch_thread("threadIdx.x", 64)
        with T.sblock("tilelang_root"):
            B[tx] = A[tx] - A[-1]

After:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((50,), "float32"), B: T.Buffer((64,), "float32")):
        tx = T.launch_thread("threadIdx.x", 64)
        with T.sblock("legalized_root"):
            B[tx] = T.if_then_else(tx >= 0 and tx < 50, A[tx], T.float32(0.0)) - A[49]
"""

from irtool.analysis.legalization import legalized
from irtool.ir.nodes import Function
from irtool.target.devices import Target


def legalize_accesses(function: Function, target: Target) -> Function:
    return legalized(function)
