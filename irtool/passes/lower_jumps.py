"""Turn `break` and `continue` into branches.

What follows a jump goes into the other side of its branch, or else under a flag. A loop with a `break` gets a flag in
each thread, which guards its later iterations; the emitted loop ends there. So threads that leave at different times
can still meet at the barriers that later passes add.

Before:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((16,), "int32"), B: T.Buffer((1,), "int32")):
        B[0] = 0
        for k in range(16):
            if A[k] < 0:
                T.break_loop()
            B[0] = B[0] + A[k]

After:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((16,), "int32"), B: T.Buffer((1,), "int32")):
        B[0] = 0
        done = T.alloc_local((1,), "bool")
        done[0] = T.bool(False)
        for k in range(16):
            if not done[0]:
                if A[k] < 0:
                    done[0] = T.bool(True)
                else:
                    B[0] = B[0] + A[k]

It refuses a `break` out of a parallel, vectorized or thread-bound loop, and a jump in a reduction block.
"""

from irtool.ir.nodes import Function
from irtool.ir.traverse import replace
from irtool.ops.control import without_jumps
from irtool.target.devices import Target


def lower_jumps(function: Function, target: Target) -> Function:
    return replace(function, body=without_jumps(function.body))
