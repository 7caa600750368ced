"""Flash attention: softmax(Q @ K.T / sqrt(dim)) @ V, with the keys taken a tile at a time.

irtool check samples/typed_attention.py -D causal=True
"""

import math

import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[-1])
def attention(heads=2, length=80, dim=32, causal=False, tile=32):
    shape, dtype = (heads, length, dim), T.float16
    scale = math.log2(math.e) / math.sqrt(dim)  # for exp2

    @T.macro
    def online_softmax(scores, peak, weight, output):
        """Turn a tile's scores into weights, and rescale what the tiles before it gave."""
        old_peak = T.alloc_fragment((tile,), T.float32)
        added = T.alloc_fragment((tile,), T.float32)
        T.copy(peak, old_peak)
        T.reduce_max(scores, peak, dim=1, clear=False)
        for i, j in T.Parallel(tile, tile):
            scores[i, j] = T.exp2((scores[i, j] - peak[i]) * scale)
        T.reduce_sum(scores, added, dim=1)
        for i in T.Parallel(tile):
            weight[i] = weight[i] * T.exp2((old_peak[i] - peak[i]) * scale) + added[i]
        for i, d in T.Parallel(tile, dim):
            output[i, d] *= T.exp2((old_peak[i] - peak[i]) * scale)

    @T.prim_func
    def main(
        Q: T.Tensor(shape, dtype), K: T.Tensor(shape, dtype), V: T.Tensor(shape, dtype), Out: T.Tensor(shape, dtype)
    ):
        with T.Kernel(T.ceildiv(length, tile), heads, threads=2 * tile) as (bx, head):
            q = T.alloc_shared((tile, dim), dtype)
            k = T.alloc_shared((tile, dim), dtype)
            v = T.alloc_shared((tile, dim), dtype)
            p = T.alloc_shared((tile, tile), dtype)
            scores = T.alloc_fragment((tile, tile), T.float32)
            output = T.alloc_fragment((tile, dim), T.float32)
            peak = T.alloc_fragment((tile,), T.float32)
            weight = T.alloc_fragment((tile,), T.float32)

            T.copy(Q[head, bx * tile : (bx + 1) * tile, :], q)
            T.fill(peak, -T.infinity(T.float32))
            T.clear(weight)
            T.clear(output)
            for step in T.Pipelined(bx + 1 if causal else T.ceildiv(length, tile), num_stages=2):
                T.copy(K[head, step * tile, 0], k)
                T.copy(V[head, step * tile, 0], v)
                for i, j in T.Parallel(tile, tile):
                    last = T.min(bx * tile + i, length - 1) if causal else length - 1
                    scores[i, j] = T.if_then_else(step * tile + j <= last, 0, -T.infinity(T.float32))
                T.gemm(q, k, scores, transpose_B=True)
                online_softmax(scores, peak, weight, output)
                T.copy(scores, p)
                T.gemm(p, v, output)
            for i, d in T.Parallel(tile, dim):
                output[i, d] /= weight[i]
            T.copy(output, Out[head, bx * tile, 0])

    return main
