"""Turn the queue scopes of a software pipeline into commits and waits.

A commit follows the body of each commit scope, and a wait goes before that of each wait scope. `async_scope` stays: a
copy in it is emitted as `cp.async` if it has become a vector of 4, 8 or 16 aligned bytes, and otherwise as a plain store.

Before:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((32,), "float32"), B: T.Buffer((32,), "float32")):
        tx = T.launch_thread("threadIdx.x", 32)
        row = T.alloc_shared((32,))
        with T.attr(0, "async_commit_queue_scope", 0):
            with T.attr(0, "async_scope", 1):
                row[tx] = A[tx]
        with T.attr(0, "async_wait_queue_scope", 0):
            with T.attr(0, "async_wait_inflight_count", 0):
                B[tx] = row[tx]

After:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((32,), "float32"), B: T.Buffer((32,), "float32")):
        tx = T.launch_thread("threadIdx.x", 32)
        row = T.alloc_shared((32,))
        with T.attr(0, "async_scope", 1):
            row[tx] = A[tx]
        T.ptx.cp.async_.commit_group()
        T.ptx.cp.async_.wait_group(0)
        B[tx] = row[tx]

For a target before sm_80, which has no such copies, it drops all the scopes. It refuses any queue but 0.
It drops the fences, commits and waits of TMA and wgmma from a function that has neither.
"""

from irtool.ir.nodes import Body, Function, Stmt
from irtool.ir.traverse import children, replace, rewrite
from irtool.ops.async_copy import CP_ASYNC, is_async_scope, is_queue_scope, without_queue_scopes
from irtool.ops.wgmma import idle_waits
from irtool.target.devices import Target


def lower_async_scopes(function: Function, target: Target) -> Function:
    def dropped(stmt: Stmt) -> Body | None:
        return rewrite(children(stmt), dropped) if is_async_scope(stmt) or is_queue_scope(stmt) else None

    idle = idle_waits(function.body)
    body = rewrite(function.body, lambda stmt: () if stmt in idle else None) if idle else function.body
    return replace(function, body=without_queue_scopes(body) if target.sm >= CP_ASYNC.sm else rewrite(body, dropped))
