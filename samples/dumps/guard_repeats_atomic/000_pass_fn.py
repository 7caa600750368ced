# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func
    def main(X_handle: T.handle, Next_handle: T.handle, Slots_handle: T.handle):
        X = T.match_buffer(X_handle, (32,), "int32", strides=(1,))
        Next = T.match_buffer(Next_handle, (32,), "int32", strides=(1,))
        Slots = T.match_buffer(Slots_handle, (32, 4), "int32", strides=(4, 1))
        # with T.sblock("root"):
        for bx in T.thread_binding(1, thread="blockIdx.x"):
            t: T.int32 = T.launch_thread_idx(0)
            ty: T.int32 = T.launch_thread_idx(1)
            tz: T.int32 = T.launch_thread_idx(2)
            with T.sblock("tilelang_root"):
                T.reads()
                T.writes()
                T.sblock_attr({"tl.launch_threads": [32, 1, 1]})
                Next[t] = 0
                Slots[t, T.atomic_add_ret_elem_op(T.access_ptr(Next[t], 1, 3), 1)] = X[t]