# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func
    def main(X_handle: T.handle, Y_handle: T.handle):
        T.func_attr({"target": T.target({"arch": "sm_80", "host": {"keys": ["cpu"], "kind": "c", "tag": ""}, "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "tl.has_tma": T.bool(False)})
        X = T.match_buffer(X_handle, (6, 64), strides=(64, 1))
        Y = T.match_buffer(Y_handle, (6, 64), strides=(64, 1))
        bx = T.launch_thread("blockIdx.x", 1)
        s = T.alloc_buffer((512,), scope="shared.dyn")
        tx = T.launch_thread("threadIdx.x", 64)
        ty = T.launch_thread("threadIdx.y", 1)
        tz = T.launch_thread("threadIdx.z", 1)
        s_1 = T.decl_buffer((512,), data=s.data, scope="shared.dyn")
        for i in T.unroll(2):
            T.attr(0, "lexical_alloc_scope", 1)
            s_local_cast = T.alloc_buffer((4,), scope="local")
            s_local_cast[0:4] = T.Broadcast(T.float32(0.0), 4)
            s_1[i * 256 + tx * 4:i * 256 + tx * 4 + 4] = s_local_cast[0:4]
        for k in range(6):
            X_1 = T.Buffer((384,), data=X.data)
            s_1[k * 64 + tx + 128] = s_1[k * 64 + 63 - tx] + X_1[k * 64 + tx]
        for i in T.unroll(3):
            Y_1 = T.Buffer((384,), data=Y.data)
            Y_1[i * 128 + tx * 2:i * 128 + tx * 2 + 2] = s_1[i * 128 + tx * 2 + 128:i * 128 + tx * 2 + 128 + 2]