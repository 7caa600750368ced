"""C = A @ B, with one warp that fetches tiles by TMA into a ring, and a warpgroup that multiplies them.

irtool check samples/typed_pipeline.py --target cuda:sm_90
"""

import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[2])
def matmul(M=128, N=64, K=160, block=64, block_K=32, stages=2):
    consumers, producers = 128, 32
    steps = T.ceildiv(K, block_K)

    @T.prim_func
    def main(A: T.Tensor((M, K), "float16"), B: T.Tensor((K, N), "float16"), C: T.Tensor((M, N), "float32")):
        with T.Kernel(T.ceildiv(M, block), T.ceildiv(N, block), threads=consumers + producers) as (bm, bn):
            a = T.alloc_shared((stages, block, block_K), "float16")
            b = T.alloc_shared((stages, block_K, block), "float16")
            c = T.alloc_fragment((block, block), "float32")
            full = T.alloc_barrier([producers] * stages)
            empty = T.alloc_barrier([consumers] * stages)
            row, col = bm * block, bn * block
            if T.get_thread_binding() < consumers:
                for k in T.serial(steps):
                    T.mbarrier_wait_parity(full[k % stages], k // stages % 2)
                    T.wgmma_gemm(a[k % stages, :, :], b[k % stages, :, :], c, clear_accum=k == 0)
                    T.wait_wgmma(0)  # the product reads its tiles until here
                    T.mbarrier_arrive(empty[k % stages])
                T.copy(c, C[row, col])
            else:
                for k in T.serial(steps):
                    T.mbarrier_wait_parity(empty[k % stages], 1 - k // stages % 2)  # the first round passes at once
                    at = k * block_K
                    T.tma_copy(A[row : row + block, at : at + block_K], a[k % stages, :, :], barrier=full[k % stages])
                    T.tma_copy(B[at : at + block_K, col : col + block], b[k % stages, :, :], barrier=full[k % stages])
                    T.mbarrier_arrive(full[k % stages])

    return main
