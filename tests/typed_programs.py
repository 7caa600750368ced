"""Kernels in TileLang as people type it, each with what it computes. TileLang 0.1.16 itself builds them all."""

from typing import NamedTuple

import numpy as np
from helpers import indent

from irtool import api

HEAD = "import math\nimport tilelang\nimport tilelang.language as T\n"


def typed(body, before="", threads=32, **params):
    """Return a file with a kernel of one block. A parameter is a shape, a (shape, dtype) pair, or a scalar's dtype."""

    def annotation(spec):
        if isinstance(spec, str):
            return f"T.{spec}"
        shape, dtype = spec if isinstance(spec[0], tuple) else (spec, "float32")
        return f"T.Tensor({shape}, T.{dtype})"

    signature = ", ".join(f"{name}: {annotation(spec)}" for name, spec in params.items())
    launch = f"with T.Kernel(1, threads={threads}) as bx:\n{indent(body)}"
    return f"{HEAD}{indent(before, 0)}\n@T.prim_func\ndef main({signature}):\n{indent(launch)}"


def read(text, function=None, **sizes):
    return api.parse(text, "kernel.py", function=function, sizes=sizes)


class Program(NamedTuple):
    """`expected` takes the input `A` and gives the output `B`."""

    text: str
    expected: object


def program(body, expected, before="", threads=32, A=(8, 16), B=(8, 16)):
    return Program(typed(body, before, threads, A=A, B=B), expected)


def numbers(values, dtype="int32"):
    """Thread 0 computes a list."""
    return {"expected": lambda a: np.array(values), "threads": 1, "B": ((len(values),), dtype)}


PROGRAMS = {
    "an element stands for the other operand's extents": program(
        """
        S = T.alloc_shared((4, 8), T.float32)
        T.clear(B)
        T.copy(A[2, 4], S)
        T.copy(S, B[4, 0])
        """,
        lambda a: np.pad(a[2:6, 4:12], ((4, 0), (0, 8))),
    ),
    "a row goes to a tile of fewer dimensions": program(
        """
        row = T.alloc_fragment(16, "float")
        T.copy(A[3, :], row)
        T.copy(row, B[0])
        """,
        lambda a: a[3],
        B=(16,),
    ),
    "a copy reads 0 past the edge": program(
        """
        S = T.alloc_shared([8, 16], A.dtype)
        T.copy(A[4, 8], S, disable_tma=True, coalesced_width=4)
        T.copy(S, B)
        """,
        lambda a: np.pad(a[4:, 8:], ((0, 4), (0, 8))),
    ),
    "a copy of one element is a store": program("T.copy(A[1, 2], B[0])", lambda a: a[1, 2:3], threads=1, B=(1,)),
    "a named slice and a named element are places": program(
        """
        top, corner = A[0, :], B[4, 0]
        T.fill(B[:4, :], 7)
        T.copy(top, corner)
        """,
        lambda a: np.vstack([np.full((4, 16), 7), a[:1]]),
        B=(5, 16),
    ),
    "reductions go through fragments": program(
        """
        S, total = T.alloc_shared((8, 16), T.float32), T.alloc_shared((8,), T.float32)
        peak = T.alloc_fragment((8,), T.float32)
        T.copy(A, S)
        T.fill(total, 100)
        T.reduce_sum(S, total, clear=False)
        T.reduce_absmax(S, peak, dim=1)
        for i in T.Parallel(8):
            B[i] = total[i] * peak[i]
        """,
        lambda a: (100 + a.sum(1)) * abs(a).max(1),
        B=(8,),
    ),
    "a scan of a fragment": program(
        """
        x = T.alloc_fragment((8, 16), T.float32)
        T.copy(A, x)
        T.cumsum(x, dim=-1, reverse=True)
        T.copy(x, B)
        """,
        lambda a: a[:, ::-1].cumsum(1)[:, ::-1],
    ),
    "a product with its options": program(
        """
        S, C = T.alloc_shared((8, 16), T.float16), T.alloc_fragment((16, 16), T.float32)
        T.copy(A, S)
        for k in T.Pipelined(3, num_stages=2):
            T.gemm(S, S, C, True, policy=T.GemmWarpPolicy.FullRow, clear_accum=k == 0)
        T.copy(C, B)
        """,
        lambda a: 3 * a.T @ a,
        B=(16, 16),
    ),
    "atomics of a tile and of an element": program(
        """
        x = T.alloc_fragment((4, 16), T.float32)
        T.clear(B)
        T.copy(A[0, 0], x)
        T.atomic_add(B[4, 0], x)
        for i, j in T.Parallel(8, 16):
            T.atomic_max(B[0, j], A[i, j])
        """,
        lambda a: np.vstack([a.max(0).clip(0), np.zeros((3, 16)), a[:4]]),
    ),
    "a view": program(
        """
        S = T.alloc_shared((8, 16), T.float32)
        T.copy(A, S)
        T.copy(T.reshape(S, (16, 8)), B)
        """,
        lambda a: a.reshape(16, 8),
        B=(16, 8),
    ),
    "threads on two axes, and warp groups": program(
        """
        x, y = T.get_thread_binding(0), T.get_thread_binding(1)
        with T.ws(0):
            B[y, x] = T.get_thread_extent(1)
        with T.ws(1):
            B[y, x] = x
        """,
        lambda a: np.vstack([np.full((2, 64), 4), np.tile(np.arange(64), (2, 1))]),
        threads=(64, 4),
        B=(4, 64),
    ),
    "a shuffle": program(
        """
        lane = T.get_thread_binding()
        mine = A[lane // 16, lane % 16]
        B[lane] = T.shfl_xor(mine, 1)
        """,
        lambda a: a.ravel()[np.arange(32) ^ 1],
        B=(32,),
    ),
    "an mbarrier": program(
        """
        S, full = T.alloc_shared((32,), T.float32), T.alloc_barrier(32)
        tx = T.get_thread_binding()
        if tx < 32:
            S[tx] = A[tx // 16, tx % 16]
            T.barrier_arrive(full)
        else:
            T.barrier_wait(full, 0)
            B[tx - 32] = S[63 - tx]
        """,
        lambda a: a.ravel()[:32][::-1],
        threads=64,
        B=(32,),
    ),
    "a variable is stored to, and a name is bound again": program(
        """
        total = T.alloc_var(T.int32, init=1)
        step = total + 1
        for i in range(3):
            total += step
        step = step * 10
        total = total + step
        B[0], B[1] = total, step
        """,
        **numbers([27, 20]),
    ),
    "variables are swapped": program(
        """
        x, y = T.alloc_var(T.int32, 1), T.alloc_var(T.int32, 2)
        x, y = y, x + y
        B[0], B[1] = x, y
        """,
        **numbers([2, 3]),
    ),
    "a variable in a loop starts at 0 once": program(
        """
        for i in T.serial(3):
            seen = T.alloc_var(T.int32)
            seen += 2
            B[i] = seen
        """,
        **numbers([2, 4, 6]),
    ),
    "a store drops a fraction": program(
        "B[0] = 2.75\nB[1] = T.float32(B[0]) * -1.75\nB[2] = B[1] < 0", **numbers([2, -3, 1])
    ),
    "steps, jumps and while": program(
        """
        n = T.alloc_var(T.int32)
        for i in T.serial(9, 0, -2):
            if i == 7:
                continue
            if 0 < i < 2:
                break
            B[n] = i
            n += 1
        while n < 5:
            B[n] = 1 if n % 2 == 0 or n > 9 else -1
            n += 1
        """,
        **numbers([9, 5, 3, -1, 1]),
    ),
    "a macro's names are its own": program(
        "for i in T.serial(2):\n    fill_row(B, i)",
        before="""
        @T.macro
        def fill_row(out, row):
            for i in T.serial(3):
                out[row * 3 + i] = row * 10 + i
        """,
        **numbers([0, 1, 2, 10, 11, 12]),
    ),
    "a macro takes values, or references, and returns": program(
        """
        B[0] = 5
        v = T.alloc_var(T.int32, init=1)
        B[1], B[2] = bump(B[0], B[0], by=2)
        bump(v, v)
        B[3] = v
        """,
        before="""
        @T.macro
        def bump(cell: T.Ref, old, by=1):
            cell += by
            return old, cell
        """,
        **numbers([7, 5, 7, 2]),
    ),
    "macros close over constants, and recur on them": program(
        "B[0] = 3\nB[0] = power_of(4)(B[0])",
        before="""
        def power_of(n):
            @T.macro
            def power(x):
                if n == 1:
                    return x
                return x * power_of(n - 1)(x)

            return power
        """,
        **numbers([81]),
    ),
    "python loops are written out": program(
        """
        for at, (name, size) in enumerate(SIZES.items()):
            if name == "last":
                break
            B[at] = twice(bx + size)
        B[2] = sum([B[at] for at in range(2)]) + max(SIZES.values())
        """,
        before="""
        SIZES = {"a": math.ceil(2.5), "b": 1 << 3, "last": len("four")}
        def twice(x):
            return x * 2
        """,
        **numbers([6, 16, 30]),
    ),
    "numbers meet floats as in TVM": program(
        """
        unset, half, wide = (T.alloc_local((1,), dtype) for dtype in (T.float32, T.float16, T.float64))
        half[0], wide[0] = 0.1, T.float64(1) / 10
        B[0] = 0 * unset[0] + unset[0] * T.float32(0) + 1.0 * bx
        B[1] = half[0] == 0.1
        B[2] = wide[0] == 0.1
        """,
        **numbers([0, 0, 1]),
    ),
    "a frame that is assigned holds for the rest of its block": program(
        """
        i = T.serial(3)
        with T.sblock("inner"):
            B[i] = i + T.get_lane_idx(None)
        """,
        **numbers([0, 1, 2]),
    ),
    "wide loads and stores": program(
        """
        tx = T.get_thread_binding()
        T.stg128(B[tx // 4, tx % 4 * 4], T.ldg128(A[7 - tx // 4, tx % 4 * 4]))
        """,
        lambda a: a[::-1],
    ),
    "a bulk copy and an asynchronous product": program(
        """
        S, C = T.alloc_shared((64, 16), T.float32), T.alloc_fragment((64, 64), T.float32)
        full = T.alloc_barrier([128])
        T.tma_copy(A[0, 0], S, barrier=full[0])
        T.mbarrier_arrive(full[0])
        T.mbarrier_wait_parity(full[0], 0)
        T.wgmma_gemm(S, S, C, transpose_B=True, clear_accum=True)
        T.wait_wgmma(0)
        T.copy(C, B[0, 0])
        """,
        lambda a: a @ a.T,
        threads=128,
        B=(8, 8),
    ),
    "reducers, and a safe value": program(
        """
        T.annotate_safe_value({A: 1})
        total = T.alloc_reducer((8,), T.float32, op="sum")
        result = T.alloc_fragment((8,), T.float32)
        T.reducer_init(total)
        for i, j in T.Parallel(8, 20):
            T.reducer_update(total[i], A[i, j])
        T.finalize_reducer(total, result)
        T.copy(result, B)
        """,
        lambda a: a.sum(1) + 4,
        B=(8,),
    ),
    "types have sizes": program(
        """
        B[0] = 128 // T.dtype("float16").bits
        B[1] = A.shape[1] + T.ceildiv(7, 2) + T.min(3, 4)
        B[2] = 1 if A.dtype == T.float32 and A.dtype != "int8" else 0
        B[3] = T.reinterpret(T.cast(1, A.dtype), T.int32) >> 23
        """,
        **numbers([8, 23, 1, 127]),
    ),
}
