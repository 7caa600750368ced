"""The error of `T.reduce_variance` beside that of the sum-of-squares formula, in float32, on data with a large mean."""

import numpy as np

from irtool import api

ROWS, LENGTH = 64, 4096
TEXT = f"""
@T.prim_func(s_tir=True)
def main(A: T.Buffer(({ROWS}, {LENGTH}), "float32"), welford: T.Buffer({ROWS}), formula: T.Buffer({ROWS})):
    total = T.sblock_alloc_buffer({ROWS})
    squares = T.sblock_alloc_buffer({ROWS})
    for i in T.thread_binding({ROWS}, thread="blockIdx.x"):
        for step in range({LENGTH // 128}):
            for tx in T.thread_binding(128, thread="threadIdx.x"):
                with T.sblock("moments"):
                    vi = T.axis.spatial({ROWS}, i)
                    vk = T.axis.reduce({LENGTH}, step * 128 + tx)
                    with T.init():
                        welford[vi] = 0
                        total[vi] = 0
                        squares[vi] = 0
                    welford[vi] = T.reduce_variance(welford[vi], A[vi, vk])
                    total[vi] += A[vi, vk]
                    squares[vi] += A[vi, vk] * A[vi, vk]
        formula[i] = squares[i] / {LENGTH} - total[i] / {LENGTH} * (total[i] / {LENGTH})
"""


def main() -> None:
    print("| Mean | `T.reduce_variance` | Sum of squares |\n|---|---|---|")
    for mean in (0, 100, 10_000, 1_000_000):
        a = np.random.default_rng(0).normal(mean, 1, (ROWS, LENGTH)).astype("float32")
        right, results = a.var(axis=1, dtype="float64"), api.run(api.parse(TEXT), {"A": a}).arrays
        errors = (np.abs(results[name] / right - 1).max() for name in ("welford", "formula"))
        print(f"| {mean:,} | {' | '.join(f'{error:.1e}' for error in errors)} |")


if __name__ == "__main__":
    main()
