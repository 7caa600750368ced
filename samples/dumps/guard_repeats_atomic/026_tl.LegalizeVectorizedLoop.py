# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func
    def main(X_handle: T.handle, Next_handle: T.handle, Slots_handle: T.handle):
        T.func_attr({"target": T.target({"arch": "sm_80", "host": {"keys": ["cpu"], "kind": "c", "tag": ""}, "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "tl.has_tma": T.bool(False)})
        X = T.match_buffer(X_handle, (32,), "int32", strides=(1,))
        Next = T.match_buffer(Next_handle, (32,), "int32", strides=(1,))
        Slots = T.match_buffer(Slots_handle, (32, 4), "int32", strides=(4, 1))
        with T.sblock("root"):
            T.reads()
            T.writes()
            T.sblock_attr({"layout_map": {}})
            bx = T.launch_thread("blockIdx.x", 1)
            t = T.launch_thread("threadIdx.x", 32)
            ty = T.launch_thread("threadIdx.y", 1)
            tz = T.launch_thread("threadIdx.z", 1)
            with T.sblock("tilelang_root"):
                T.reads()
                T.writes()
                T.sblock_attr({"layout_map": {}, "tl.launch_threads": [32, 1, 1]})
                Next[t] = 0
                Slots[t, T.atomic_add_ret_elem_op(T.access_ptr(Next[t], 1, 3), 1)] = X[t]