# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func
    def main(X_handle: T.handle, Y_handle: T.handle):
        T.func_attr({"target": T.target({"arch": "sm_80", "host": {"keys": ["cpu"], "kind": "c", "tag": ""}, "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32})})
        X = T.match_buffer(X_handle, (6, 64), strides=(64, 1))
        Y = T.match_buffer(Y_handle, (6, 64), strides=(64, 1))
        # with T.sblock("root"):
        bx = T.launch_thread("blockIdx.x", 1)
        tx = T.launch_thread("threadIdx.x", 64)
        ty = T.launch_thread("threadIdx.y", 1)
        tz = T.launch_thread("threadIdx.z", 1)
        with T.sblock("tilelang_root"):
            T.reads()
            T.writes()
            T.sblock_attr({"tl.launch_threads": [64, 1, 1]})
            s = T.sblock_alloc_buffer((8, 64), scope="shared.dyn")
            T.fill(T.region(s[0, 0], 2, 8, 64), 0)
            for k in range(6):
                for i in T.parallel(64):
                    s[k + 2, i] = s[k, 63 - i] + X[k, i]
            T.copy(T.region(s[2, 0], 1, 6, 64), T.region(Y[0, 0], 2, 6, 64))