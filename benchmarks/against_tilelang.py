"""Times a softmax tile program from text to CUDA, in irtool and in TileLang, each as a whole process.

TileLang cannot read what it prints, so with the argument `tilelang` this file builds the same program and lowers it.
"""

import sys


def with_tilelang() -> None:
    import tilelang
    from tilelang import language as T

    rows, length, tile = 16, 128, 4

    @T.prim_func
    def main(X: T.Tensor((rows, length), "float32"), Y: T.Tensor((rows, length), "float32")):
        with T.Kernel(rows // tile, threads=128) as block:
            x = T.alloc_fragment((tile, length), "float32")
            peak, total = T.alloc_fragment((tile,), "float32"), T.alloc_fragment((tile,), "float32")
            T.copy(X[block * tile, 0], x)
            T.reduce_max(x, peak, dim=1)
            for i, j in T.Parallel(tile, length):
                x[i, j] = T.exp(x[i, j] - peak[i])
            T.reduce_sum(x, total, dim=1)
            for i, j in T.Parallel(tile, length):
                Y[block * tile + i, j] = x[i, j] / total[i]

    with tilelang.tvm.target.Target({"kind": "cuda", "arch": "sm_90"}) as hopper:
        print(tilelang.lower(main, target=hopper).kernel_source)


def compare() -> None:
    from importlib.metadata import version

    from against_tvm import SAMPLES, TOOLS, medians

    ours = [*TOOLS["irtool"], "emit", SAMPLES / "tile_softmax.tir", "--target", "cuda:sm_90"]
    seconds, theirs = medians((ours, 0), ([sys.executable, __file__, "tilelang"], 0), rounds=7)
    print(f"irtool {seconds:.3f} s, TileLang {version('tilelang')} {theirs:.2f} s: {theirs / seconds:.1f}x")


if __name__ == "__main__":
    with_tilelang() if sys.argv[1:] == ["tilelang"] else compare()
