"""Hand-written kernels that use the corners of the format. The reader, the passes and the emitter all meet them."""

from pathlib import Path

from helpers import kernel

DOUBLE = kernel("for i in range(n):\n    B[i] = A[i] * T.float32(2.0)", A=("n",), B=("n",))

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

CORNERS = {path.stem: path.read_text() for path in sorted(Path(__file__).parent.glob("corners/*.tir"))} | ARITHMETIC
