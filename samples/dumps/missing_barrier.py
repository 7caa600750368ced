"""TileLang 0.1.16 leaves a barrier out of this kernel's loop. `python missing_barrier.py FOLDER` writes its dumps."""

import sys

import tilelang
import tilelang.language as T
from tilelang import tvm


@T.prim_func
def main(X: T.Tensor((6, 64), "float32"), Y: T.Tensor((6, 64), "float32")):
    with T.Kernel(1, threads=64):
        s = T.alloc_shared((8, 64), "float32")
        T.clear(s)
        for k in T.serial(6):
            for i in T.Parallel(64):
                s[k + 2, i] = s[k, 63 - i] + X[k, i]
        T.copy(s[2:8, :], Y)


if __name__ == "__main__":
    target = tvm.target.Target({"kind": "cuda", "arch": "sm_80"})
    with tvm.transform.PassContext(opt_level=3, instruments=[tvm.ir.instrument.DumpIR(sys.argv[1])]), target:
        print(tilelang.lower(main, target=target).kernel_source)
