# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func
    def main(Pick_handle: T.handle, X_handle: T.handle, Y_handle: T.handle):
        T.func_attr({"target": T.target({"arch": "sm_80", "host": {"keys": ["cpu"], "kind": "c", "tag": ""}, "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32})})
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
                        T.copy(T.region(Pick[0, 0], 1, 1, 32), T.region(pick[0], 2, 32), no_implicit_async_commit_wait=1)
                    T.ptx_commit_group()
                    T.ptx_wait_group(0)
                    with T.sblock(""):
                        T.reads(X[0:64], pick[0:32])
                        T.writes(s[0, 0:32])
                        T.sblock_attr({"layout_map": {}})
                        for i in T.parallel(32, annotations={"parallel_loop_layout": metadata["tl.Fragment"][0], "parallel_loop_requires_padding_guard": T.bool(True)}):
                            s[0, i] = X[pick[i] % 64]
                with T.sblock(""):
                    T.reads(Pick[1:4, 0:32], pick[0:32], X[0:64], s[0:2, 0:32], Pick[k + 1, 0:32])
                    T.writes(pick[0:32], s[0:2, 0:32], Y[0:3, 0:32], pick[0:32])
                    T.sblock_attr({"layout_map": {}})
                    for k in T.serial(3, annotations={"tl_pipelined_num_stages": 2}):
                        with T.sblock(""):
                            T.reads(Pick[k + 1, 0], pick[0], Pick[k + 1, 0:32])
                            T.writes(pick[0:32])
                            T.sblock_attr({"layout_map": {}})
                            T.copy(T.region(Pick[k + 1, 0], 1, 1, 32), T.region(pick[0], 2, 32), no_implicit_async_commit_wait=1)
                        T.ptx_commit_group()
                        T.ptx_wait_group(1)
                        with T.sblock(""):
                            T.reads(X[0:64], pick[0:32])
                            T.writes(s[(k + 1) % 2, 0:32])
                            T.sblock_attr({"layout_map": {}})
                            for i in T.parallel(32, annotations={"parallel_loop_layout": metadata["tl.Fragment"][1], "parallel_loop_requires_padding_guard": T.bool(True)}):
                                s[(k + 1) % 2, i] = X[pick[i] % 64]
                        with T.sblock(""):
                            T.reads(s[k % 2, 0:32])
                            T.writes(Y[k, 0:32])
                            T.sblock_attr({"layout_map": {}})
                            for i in T.parallel(32, annotations={"parallel_loop_layout": metadata["tl.Fragment"][2], "parallel_loop_requires_padding_guard": T.bool(True)}):
                                Y[k, i] = s[k % 2, i]
                with T.sblock(""):
                    T.reads(s[1, 0:32])
                    T.writes(Y[3, 0:32])
                    T.sblock_attr({"layout_map": {}})
                    for i in T.parallel(32, annotations={"parallel_loop_layout": metadata["tl.Fragment"][3], "parallel_loop_requires_padding_guard": T.bool(True)}):
                        Y[3, i] = s[1, i]

# Metadata omitted. Use show_meta=True in script() method to show it.