# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func
    def main(X_handle: T.handle, Y_handle: T.handle):
        T.func_attr({"target": T.target({"arch": "sm_90", "host": {"keys": ["cpu"], "kind": "c", "tag": ""}, "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "tl.has_tma": T.bool(True)})
        X = T.match_buffer(X_handle, (2, 3, 128), strides=(384, 128, 1))
        Y = T.match_buffer(Y_handle, (2, 3, 128), strides=(384, 128, 1))
        with T.sblock("root"):
            T.reads()
            T.writes()
            s = T.Buffer((128,), scope="shared.dyn")
            T.sblock_attr({"layout_map": {s: metadata["tl.Layout"][0]}})
            bx = T.launch_thread("blockIdx.x", 1)
            tx = T.launch_thread("threadIdx.x", 128)
            ty = T.launch_thread("threadIdx.y", 1)
            tz = T.launch_thread("threadIdx.z", 1)
            with T.sblock("tilelang_root"):
                T.reads()
                T.writes()
                X_to_s_mbarrier = T.handle("uint64", "shared.barrier")
                T.sblock_attr({"barrier_init": {X_to_s_mbarrier: [1]}, "layout_map": {s: metadata["tl.Layout"][0]}, "tl.launch_threads": [128, 1, 1]})
                s = T.sblock_alloc_buffer((128,), data=s.data, scope="shared.dyn")
                X_to_s_mbarrier_1 = T.sblock_alloc_buffer((1,), "uint64", data=X_to_s_mbarrier, scope="shared.barrier")
                for row, k in T.grid(2, 3):
                    if T.tl_shuffle_elect(128):
                        T.mbarrier_expect_tx(X_to_s_mbarrier_1[0], T.int64(512))
                        T.tma_load(T.tvm_access_ptr(T.type_annotation("float32"), s.data, 0, 128, 2), T.tvm_access_ptr(T.type_annotation("float32"), X.data, row * 384 + k * 128, 128, 1), X_to_s_mbarrier_1[0], T.int64(512), 0)
                        T.ptx_arrive_barrier(X_to_s_mbarrier_1[0])
                    T.mbarrier_wait_parity(X_to_s_mbarrier_1[0], k % 2)
                    for i in T.unroll(1):
                        Y[row, k, tx] = s[127 - tx]

# Metadata omitted. Use show_meta=True in script() method to show it.