"""C = relu(A @ B + bias), in TileLang's eager style.

irtool check samples/typed_gemm.py -D M=100 -D N=72 -D K=80
"""

import tilelang
import tilelang.language as T


@tilelang.jit
def linear_relu(A, B, bias, block_M=64, block_N=64, block_K=32, dtype=T.float16):
    M, N, K = T.const("M, N, K")
    A: T.Tensor((M, K), dtype)
    B: T.Tensor((K, N), dtype)
    bias: T.Tensor((N,), dtype)
    C = T.empty((M, N), dtype)

    with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M)) as (bx, by):
        a_tile = T.alloc_shared((block_M, block_K), dtype)
        b_tile = T.alloc_shared((block_K, block_N), dtype)
        total = T.alloc_fragment((block_M, block_N), T.float32)
        row, column = by * block_M, bx * block_N

        T.clear(total)
        for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=2):
            T.copy(A[row, k * block_K], a_tile)
            T.copy(B[k * block_K, column], b_tile)
            T.gemm(a_tile, b_tile, total)
        for i, j in T.Parallel(block_M, block_N):
            total[i, j] = T.max(total[i, j] + bias[column + j], 0)
        T.copy(total, C[row, column])

    return C
