# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func
    def main(Pick_handle: T.handle, X_handle: T.handle, Y_handle: T.handle):
        T.func_attr({"target": T.target({"arch": "sm_80", "host": {"keys": ["cpu"], "kind": "c", "tag": ""}, "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "tl.has_tma": T.bool(False)})
        Pick = T.match_buffer(Pick_handle, (4, 32), "int32", strides=(32, 1))
        X = T.match_buffer(X_handle, (64,), strides=(1,))
        Y = T.match_buffer(Y_handle, (4, 32), strides=(32, 1))
        with T.sblock("root"):
            k = T.int32()
            T.reads(Pick[T.min(0, k + 1):T.min(0, k + 1) + (T.max(3, k + 1) + 1 - T.min(0, k + 1)), 0:32], X[0:64])
            T.writes(Y[0:4, 0:32])
            T.sblock_attr({"layout_map": {}})
            bx = T.launch_thread("blockIdx.x", 1)
            tx = T.launch_thread("threadIdx.x", 32)
            ty = T.launch_thread("threadIdx.y", 1)
            tz = T.launch_thread("threadIdx.z", 1)
            with T.sblock("tilelang_root"):
                T.reads(Pick[T.min(0, k + 1):T.min(0, k + 1) + (T.max(3, k + 1) + 1 - T.min(0, k + 1)), 0:32], X[0:64])
                T.writes(Y[0:4, 0:32])
                T.sblock_attr({"layout_map": {}, "tl.launch_threads": [32, 1, 1]})
                pick = T.sblock_alloc_buffer((32,), "int32", scope="shared.dyn")
                s = T.sblock_alloc_buffer((2, 32), scope="shared.dyn")
                with T.sblock(""):
                    T.reads(Pick[0, 0:32], pick[0:32], X[0:64], Pick[0, 0:32])
                    T.writes(pick[0:32], s[0, 0:32], pick[0:32])
                    T.sblock_attr({"layout_map": {}})
                    with T.sblock(""):
                        T.reads(Pick[0, 0], pick[0], Pick[0, 0:32])
                        T.writes(pick[0:32])
                        T.sblock_attr({"layout_map": {}})
                        if tx < 32 and tx >= 0:
                            for i in T.unroll(1):
                                T.ptx_cp_async(T.access_ptr(pick[tx], 1, 2), T.access_ptr(Pick[0, tx], 1, 1), 1)
                    T.ptx_commit_group()
                    T.ptx_wait_group(0)
                    with T.sblock(""):
                        T.reads(X[0:64], pick[0:32])
                        T.writes(s[0, 0:32])
                        T.sblock_attr({"layout_map": {}})
                        for i in T.unroll(1):
                            s[0, tx] = X[pick[tx] % 64]
                with T.sblock(""):
                    T.reads(Pick[1:4, 0:32], pick[0:32], X[0:64], s[0:2, 0:32], Pick[k + 1, 0:32])
                    T.writes(pick[0:32], s[0:2, 0:32], Y[0:3, 0:32], pick[0:32])
                    T.sblock_attr({"layout_map": {}})
                    for k in T.serial(3, annotations={"tl_pipelined_num_stages": 2}):
                        with T.sblock(""):
                            T.reads(Pick[k + 1, 0], pick[0], Pick[k + 1, 0:32])
                            T.writes(pick[0:32])
                            T.sblock_attr({"layout_map": {}})
                            if tx < 32 and tx >= 0:
                                for i in T.unroll(1):
                                    T.ptx_cp_async(T.access_ptr(pick[tx], 1, 2), T.access_ptr(Pick[k + 1, tx], 1, 1), 1)
                        T.ptx_commit_group()
                        T.ptx_wait_group(1)
                        with T.sblock(""):
                            T.reads(X[0:64], pick[0:32])
                            T.writes(s[(k + 1) % 2, 0:32])
                            T.sblock_attr({"layout_map": {}})
                            for i in T.unroll(1):
                                s[(k + 1) % 2, tx] = X[pick[tx] % 64]
                        with T.sblock(""):
                            T.reads(s[k % 2, 0:32])
                            T.writes(Y[k, 0:32])
                            T.sblock_attr({"layout_map": {}})
                            for i in T.unroll(1):
                                Y[k, tx] = s[k % 2, tx]
                with T.sblock(""):
                    T.reads(s[1, 0:32])
                    T.writes(Y[3, 0:32])
                    T.sblock_attr({"layout_map": {}})
                    for i in T.unroll(1):
                        Y[3, tx] = s[1, tx]