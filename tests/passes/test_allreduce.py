from helpers import kernel


def allreduce(x, y=1, over="tx", dtype="float32", combiner="p + q", around="if True"):
    body = f"""
        ty = T.launch_thread("threadIdx.y", {y})
        tx = T.launch_thread("threadIdx.x", {x})
        r = T.alloc_local((1,), "{dtype}")
        {around}:
            with T.attr(T.comm_reducer(lambda p, q: {combiner}, [T.{dtype}(0)]), "reduce_scope", 0):
                T.tvm_thread_allreduce(T.uint32(1), A[ty, tx], True, r[0], {over})
            B[ty, tx] = r[0]
    """
    return kernel(body, A=((y, x), dtype), B=((y, x), dtype))
