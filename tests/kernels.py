"""Hand-written kernels that use the corners of the format. The reader, the passes and the emitter all meet them."""

from helpers import kernel

DOUBLE = kernel("for i in range(n):\n    B[i] = A[i] * T.float32(2.0)", A=("n",), B=("n",))

OLD_STYLE = '''
"""A row sum, as people typed it for TVM 0.21."""
import tvm
from tvm.script import tir as T


@T.prim_func(private=True, check_well_formed=False)
def row_sum(a: T.handle, b: T.handle) -> None:
    """Sums rows."""
    T.func_attr({"tir.noalias": T.bool(True), "target": T.target("cuda -arch=sm_86", host="llvm"), "mine": [1, 2.5]})
    A = T.match_buffer(a, [6, 64], dtype="float32")
    B = T.match_buffer(b, 6, offset_factor=1)
    for i, ko in T.grid(6, 2):
        for ki in T.thread_binding(0, 32, thread='threadIdx.x'):  # the lanes
            with T.block("B"):
                vi = T.axis.S(6, i)
                vk = T.axis.R(64, ko * 32 + ki)
                T.reads([A[vi, 0:64]])
                T.writes([B[vi]])
                T.block_attr({"note": "kept"})
                row = T.match_buffer(A[vi, 0:64], (64,), offset_factor=1)
                with T.init():
                    B[vi] = 0
                B[vi] += row[
                    vk
                ]
'''

OLD_LOWERED = """
@T.prim_func
def main(A: T.Buffer((2, 32), "float32"), B: T.Buffer(2, "float32")):
    flat = T.Buffer(64, data=A.data)
    tx = T.env_thread("threadIdx.x")
    for i in T.serial(0, 2):
        T.launch_thread(tx, 32)
        memory = T.allocate([1], "float32", "local")
        total = T.Buffer(1, data=memory, scope="local")
        part = T.decl_buffer([1], scope="local")
        with T.LetStmt(flat[i * 32 + tx]) as element:
            part[0] = T.max(element, T.min_value("float32"), dtype="float32")
        T.attr(
            T.comm_reducer(lambda x, y: x + y, [T.float32(0)]),
            "reduce_scope",
            T.reinterpret(T.uint64(0), dtype="handle"),
        )
        T.evaluate(T.tvm_thread_allreduce(T.uint32(1), part[0], True, total.data, tx, dtype="handle"))
        if tx > 1:
            pass
        elif tx == 0:
            B[i] = total[0]
"""

ARITHMETIC = {
    f"{dtype}": kernel(
        f"""
        tx = T.launch_thread("threadIdx.x", 40)
        a: T.let = A[tx]
        b: T.let = T.Select(A[39 - tx] == 0, T.{dtype}(3), A[39 - tx])
        B[0, tx] = a * T.max_value("{dtype}") + b - T.min_value("{dtype}")
        B[1, tx] = a // b
        B[2, tx] = a % b
        B[3, tx] = T.truncdiv(a, b) + T.truncmod(a, b)
        B[4, tx] = (a << b) ^ (a >> b) | ~a & b
        B[5, tx] = a // T.{dtype}(4) - a % T.{dtype}(8) + T.popcount(a)
        B[6, tx] = T.min(a, b) - T.max(-a, T.abs(b))
        """,
        A=((40,), dtype),
        B=((7, 40), dtype),
    )
    for dtype in ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
} | {
    dtype: kernel(
        f"""
        tx = T.launch_thread("threadIdx.x", 40)
        a: T.let = A[tx]
        B[0, tx] = T.exp(a) / T.sqrt(T.abs(a) + T.{dtype}(0.1)) - T.sigmoid(a) * T.tanh(a)
        B[1, tx] = T.max(a, T.{dtype}("nan")) if tx < 3 else T.min(a, T.{dtype}("-inf") if tx < 6 else -a)
        B[2, tx] = T.floor(a) + T.round(a) + T.erf(a) + T.pow(T.abs(a), a) + T.rsqrt(a * a + T.{dtype}(1))
        B[3, tx] = T.Cast("{dtype}", T.Cast("int8", a * T.{dtype}(9))) + T.Cast("{dtype}", T.isnan(a) or T.isfinite(a))
        B[4, tx] = T.Select(tx % 2 == 0, T.tvm_warp_shuffle_xor(T.tvm_warp_activemask(), a, 1, 32, 32), a)
        """,
        A=((40,), dtype),
        B=((5, 40), dtype),
    )
    for dtype in ("float16", "bfloat16", "float32", "float64")
}

CORNERS = {
    "old_style": OLD_STYLE,
    "old_lowered": OLD_LOWERED,
    **ARITHMETIC,
    "clashing_names": kernel(
        """
        for threadIdx in T.thread_binding(4, thread="threadIdx.x"):
            for größe in range(2):
                expf: T.let = int[threadIdx]
                unused: T.let = expf + 1
                NULL[threadIdx, größe] = T.exp(expf) + T.Cast("float32", größe)
        """,
        int=(4,),
        NULL=(4, 2),
        stream="int32",
    ),
    "edges": kernel(
        """
        for i in T.thread_binding(n, thread="blockIdx.x"):
            hashed: T.let = (i + 200) * 16000003
            B[i] = hashed % 7 + T.Cast("int32", T.max_value("float32")) // (B[i] * 2 - 1)
            if T.uint32(0) <= T.Cast("uint32", A[i] / T.float32(0)):
                B[i] = B[i] + T.Cast("int32", T.Cast("int64", A[i] * T.float32("nan")))
        """,
        A=("n",),
        B=(("n",), "int32"),
    ),
    "ragged_vectors": """
@T.prim_func(s_tir=True)
def main(A: T.Buffer(("n",), "float16"), B: T.Buffer((n,), "float16"), scale: T.float32):
    n = T.int32()
    for b in T.thread_binding((n + 63) // 64, thread="blockIdx.x"):
        for tx in T.thread_binding(8, thread="threadIdx.x"):
            for lane in T.vectorized(8):
                with T.sblock("B"):
                    v = T.axis.spatial(n, b * 64 + tx * 8 + lane)
                    T.where(b * 64 + tx * 8 + lane < n)
                    B[v] = T.Select(A[v] > 0, A[v] * scale, A[v // 2]) + v
""",
    "vector_types_and_views": kernel(
        """
        tx = T.launch_thread("threadIdx.x", 8)
        quads = T.decl_buffer((8,), "float32x4", data=A.data)
        bits = T.decl_buffer((32,), "uint32", data=A.data)
        pairs = T.alloc_local((2,), "float32x2")
        whole: T.let = quads[tx]
        pairs[0] = T.Shuffle([whole], [3, 0])
        pairs[1] = A[T.Ramp(tx, 8, 2)]
        B[tx * 4:tx * 4 + 4] = pairs[T.Ramp(0, 1, 2)]
        C[tx] = T.reinterpret("float32", bits[tx]) + T.Shuffle([whole], [2])
        """,
        A=(32,),
        B=(32,),
        C=(8,),
    ),
    "much_shared_memory": kernel(
        """
        tile = T.alloc_shared((16384,))
        extra = T.alloc_buffer((3,), "int8", scope="shared.dyn")
        for tx in T.thread_binding(256, thread="threadIdx.x"):
            for i in range(64):
                tile[i * 256 + tx] = A[i * 256 + tx]
            if tx < 3:
                extra[tx] = tx
            for i in range(64):
                B[i * 256 + tx] = tile[16383 - i * 256 - tx] + extra[tx % 3]
        """,
        A=(16384,),
        B=(16384,),
    ),
    "host_loop": kernel(
        """
        work = T.alloc_buffer((64,))
        floor: T.let = T.max(T.sigmoid(T.Cast("float32", T.popcount(steps))), T.float32("-inf"))
        assert steps > 0, "no steps"
        for t in range(steps % 4 + 1):
            for b in T.thread_binding(2, thread="blockIdx.x"):
                for tx in T.thread_binding(32, thread="threadIdx.x"):
                    work[b * 32 + tx] = A[63 - b * 32 - tx] + t
            for b in T.thread_binding(64, thread="blockIdx.x"):
                A[b] = work[b] + floor
        """,
        A=(64,),
        steps="int32",
    ),
    "symbolic_shared_memory": kernel(
        """
        ty = T.launch_thread("threadIdx.y", 2)
        tx = T.launch_thread("threadIdx.x", 16)
        flags = T.alloc_shared((3,), "int8")
        row = T.alloc_shared((2, n * 200))
        for i in range(tx, n * 200, 16):
            row[ty, i] = A[i % n] + T.Cast("float32", i * ty)
        if tx < 3 and ty == 1:
            flags[tx] = tx
        T.tvm_storage_sync("shared")
        B[ty, tx] = row[1 - ty, n * 200 - 1 - tx] + flags[tx % 3]
        """,
        A=("n",),
        B=(2, 16),
    ),
    "values_across_barriers": kernel(
        """
        bz = T.launch_thread("blockIdx.z", 2)
        tx = T.launch_thread("threadIdx.x", 24)
        row = T.alloc_shared((24,), "int32")
        words = T.alloc_local((3,), "int16")
        start: T.let = A[bz, tx] % 2
        halves = T.decl_buffer((4,), "uint8", data=words.data, elem_offset=start, scope="local")
        for i in range(3):
            words[i] = A[bz, tx] * 300 + i
        rounds = 0
        while rounds < A[bz, 0] % 3 + 1:
            row[tx] = halves[rounds] + tx
            T.tvm_storage_sync("shared")
            other: T.let = row[23 - tx]
            T.tvm_storage_sync("shared")
            if tx < 8:
                row[tx] = other
                T.tvm_storage_sync("warp")
                halves[3] = row[7 - tx]
            T.tvm_storage_sync("shared")
            rounds += 1
        B[bz, tx] = words[1] + words[2] + start
        """,
        A=((2, 24), "int32"),
        B=((2, 24), "int32"),
    ),
    "strided_and_empty": """
@T.prim_func(s_tir=True)
def main(A: T.Buffer((3, 5), "float32", strides=(2, 8), elem_offset=3), B: T.Buffer((5, 3), "float32", strides=(4, 1)),
         Nothing: T.Buffer((0, 4), "int32"), Total: T.Buffer((), "bfloat16"), unused: T.handle):
    for i in T.thread_binding(3, thread="threadIdx.x"):
        for j in T.thread_binding(5, thread="threadIdx.z"):
            B[j, i] = A[i, j]
    for i in T.thread_binding(0, thread="blockIdx.x"):
        Nothing[i, 0] = 1
    Total[()] = T.Cast("bfloat16", A[2, 4])
""",
    "workspace_that_grows": kernel(
        """
        for step in range(1, 4):
            work = T.alloc_buffer((step * n * 1000,), "int64")
            for b in T.thread_binding(step * n, thread="blockIdx.y"):
                work[b * 1000 + 999] = A[b % n] * step
            for b in T.thread_binding(n, thread="blockIdx.x"):
                A[b] = work[(step * n - b) * 1000 - 1]
        """,
        A=(("n",), "int64"),
    ),
    "names_of_c": kernel(
        """
        for restrict in T.thread_binding(4, thread="threadIdx.x"):
            int32_t = T.alloc_local((20000,), "float16")
            max_f32: T.let = free[restrict]
            launch: T.let = T.max(max_f32, status)
            int32_t[0] = T.Cast("float16", launch)
            for _Bool, float16, 变量 in T.grid(1, 2, 2):
                EOF[restrict, float16 + _Bool, 变量] = T.Cast("float32", int32_t[0]) + calloc + irtool_fail
        """,
        free=(4,),
        EOF=(4, 2, 2),
        status="float32",
        calloc="float32",
        irtool_fail="float32",
    ).replace("def main", "def größe"),
    "guards_as_bounds": kernel(
        """
        for bx in T.thread_binding(3, thread="blockIdx.x"):
            for tx in T.thread_binding(64, thread="threadIdx.x"):
                if bx > 0 and tx < 64 // bx:
                    main_kernel_1[bx, tx] += 1
        for tx in T.thread_binding(64, thread="threadIdx.x"):
            if tx + (least - least // 2 * 2 + T.min_value("int32")) < 5:
                main_kernel_1[0, tx] = 7
        """,
        main_kernel_1=((3, 64), "int32"),
        least="int32",
    ),
    "what_compilers_warn_of": kernel(
        """
        tx = T.launch_thread("threadIdx.x", 8)
        never = T.alloc_local((1,), "uint8")
        same = T.alloc_local((1,), "uint8")
        same[0] = never[0]
        same[0] = A[tx]
        same[0] = same[0]
        if (tx > 5 and tx < 3) or ~A[tx] == same[0] or A[tx] >= 0:
            for j in range(2147483600, 2147483647, 32):
                A[tx] += T.uint8(1)
        """,
        A=((8,), "uint8"),
    ),
    "until_the_total_is_large": kernel(
        """
        tx = T.launch_thread("threadIdx.x", 48)
        r = T.alloc_local((1,), "int32")
        r[0] = 0
        while r[0] < 100000:
            with T.attr(T.comm_reducer(lambda x, y: x + y, [0]), "reduce_scope", 0):
                T.tvm_thread_allreduce(T.uint32(1), r[0] + tx % 2, True, r[0], tx)
        B[tx] = r[0]
        """,
        B=((48,), "int32"),
    ),
    "lanes_in_branches": kernel(
        """
        tx = T.launch_thread("threadIdx.x", 40)
        count = 0
        while count < tx % 3:
            B[tx] = B[tx] ^ T.tvm_warp_activemask()
            count += 1
        if tx % 2 == 0:
            T.tvm_storage_sync("warp")
        else:
            for i in range(tx % 4):
                B[tx] = B[tx] + T.tvm_warp_activemask()
        """,
        B=((40,), "uint32"),
    ),
}
