# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func(private=True)
    def main_kernel(X: T.handle("float32", "global"), Y: T.handle("float32", "global")):
        T.func_attr({"target": T.target({"arch": "sm_90", "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "tirx.is_global_func": True, "tirx.noalias": True, "tl.non_restrict_params": [], "tl.readonly_param_indices": [0]})
        Y_1 = T.decl_buffer((512,), data=Y)
        X_1 = T.decl_buffer((1776,), data=X)
        bx = T.launch_thread("blockIdx.x", 1)
        total = T.alloc_buffer((4,), scope="local")
        s = T.alloc_buffer((1024,), scope="shared.dyn")
        tx = T.launch_thread("threadIdx.x", 128)
        ty = T.launch_thread("threadIdx.y", 1)
        tz = T.launch_thread("threadIdx.z", 1)
        s_1 = T.decl_buffer((1024,), data=s.data, scope="shared.dyn")
        total_1 = T.decl_buffer((4,), data=total.data, scope="local")
        total_2 = T.decl_buffer((4,), data=total.data, scope="local")
        total_3 = T.decl_buffer((4,), data=total.data, scope="local")
        total_2[0:4] = T.Broadcast(T.float32(0.0), 4)
        for i in T.unroll(4):
            s_1[tx * 4 + i] = X_1[tx // 8 * 111 + tx % 8 * 4 + i]
        for k in T.serial(3, annotations={"tl_pipelined_num_stages": 2}):
            if (k + 1) % 2 == 0:
                for i in T.unroll(4):
                    s_1[(k + 1) % 2 * 512 + tx * 4 + i] = X_1[tx // 8 * 111 + k * 32 + tx % 8 * 4 + i + 32]
            if k % 2 == 0:
                T.attr(0, "lexical_alloc_scope", 1)
                s_local_cast = T.alloc_buffer((4,), scope="local")
                s_local_cast[0:4] = s_1[(tx + 8) % 128 * 4:(tx + 8) % 128 * 4 + 4]
                total_3[0:4] = total_3[0:4] + s_local_cast[0:4] * T.Broadcast(T.Cast("float32", k + 1), 4)
        Y_1[tx * 4:tx * 4 + 4] = total_1[0:4]

    @T.prim_func
    def main(X_handle: T.handle, Y_handle: T.handle):
        T.func_attr({"target": T.target({"arch": "sm_90", "host": {"keys": ["cpu"], "kind": "c", "tag": ""}, "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "tirx.is_entry_func": True, "tl.has_tma": T.bool(False), "tl.readonly_param_indices": [0, 1], "tma_descriptor_args": {}})
        X = T.match_buffer(X_handle, (16, 111), strides=(111, 1))
        Y = T.match_buffer(Y_handle, (16, 32), strides=(32, 1))
        Module.main_kernel(X.data, Y.data)