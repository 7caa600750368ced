"""TileLang's launches, loops and warp groups, and the questions about the launch that is open."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial, reduce
from itertools import chain, repeat
from typing import Any, Final

from irtool.syntax.frontend.builder import Builder, Launch
from irtool.syntax.frontend.declarations import as_shape
from irtool.syntax.frontend.scalars import ceildiv, extreme
from irtool.syntax.frontend.values import Frame, Layout, Scalar, Term, Variable

_DEFAULT_THREADS: Final = 128
_WARP_GROUP: Final = 128


def _one_or_all(values: Sequence[Any]) -> Any:
    return values[0] if len(values) == 1 else list(values)


def _hints(names: list[str], wanted: int, default: str) -> Iterator[str]:
    return chain(names if len(names) == wanted else (), repeat(default))


@contextmanager
def _loop(b: Builder, hint: str, kind: str, *ends: Any, **keywords: Any) -> Iterator[Variable]:
    ends = ends[1:] if len(ends) == 2 and ends[0] == 0 else ends
    call, dtype = b.call(kind, *ends, **keywords), b.read(reduce(partial(b.operator, "+"), ends)).dtype
    with b.nested() as lines:
        yield (variable := b.variable(hint, dtype))
    b.emit("for", [[variable.syntax], call.syntax, lines], call.size)


def _annotations(given: Any, **more: Any) -> dict[str, Any] | None:
    merged = {**(given or {}), **more}
    return {key: value for key, value in merged.items() if not isinstance(value, Layout | None)} or None


def _nest(b: Builder, kind: str, extents: tuple[Any, ...], annotations: Any = None) -> Frame:
    if not as_shape(b, extents):
        raise b.wrong("a loop needs an extent")

    @contextmanager
    def enter(names: list[str]) -> Iterator[Any]:
        with ExitStack() as stack:
            hints, notes = _hints(names, len(extents), "i"), chain([annotations], repeat(None))
            loops = (_loop(b, next(hints), kind, extent, annotations=next(notes)) for extent in extents)
            yield _one_or_all(list(map(stack.enter_context, loops)))

    return Frame("for", enter)


def _parallel(
    b: Builder,
    *extents: Any,
    coalesced_width: Any = None,
    loop_layout: Any = None,
    prefer_async: Any = None,
    annotations: Any = None,
) -> Frame:
    return _nest(b, "parallel", extents, _annotations(annotations, coalesced_width=coalesced_width))


def _counted(
    kind: str, b: Builder, start: Any, stop: Any = None, step: Any = None, *, annotations: Any = None
) -> Frame:
    """A loop with a step counts its iterations, and computes its index from the count."""
    start, stop = as_shape(b, (0, start) if stop is None else (start, stop))
    step = 1 if step is None else b.folded(as_shape(b, [step])[0])
    if step == 0:
        raise b.wrong("a loop's step cannot be 0")

    @contextmanager
    def enter(names: list[str]) -> Iterator[Any]:
        hint, notes = next(_hints(names, 1, "i")), _annotations(annotations)
        if step == 1:
            with _loop(b, hint, kind, start, stop, annotations=notes) as index:
                yield index
            return
        is_down = isinstance(step, int) and step < 0
        trips = ceildiv(b, b.op("-", start, stop), -step) if is_down else ceildiv(b, b.op("-", stop, start), step)
        with _loop(b, f"{hint}_count", kind, trips, annotations=notes) as counter:
            yield b.bound(hint, b.op("+", start, b.op("*", counter, step)))

    return Frame("for", enter)


def _unroll(
    b: Builder,
    start: Any,
    stop: Any = None,
    step: Any = None,
    *,
    explicit: Any = False,
    unroll_factor: Any = None,
    annotations: Any = None,
) -> Frame:
    notes = _annotations(annotations, pragma_unroll_explicit=explicit or None, pragma_unroll_factor=unroll_factor)
    return _counted("unroll", b, start, stop, step, annotations=notes)


def _pipelined(
    b: Builder,
    start: Any,
    stop: Any = None,
    num_stages: Any = 0,
    order: Any = None,
    stage: Any = None,
    annotations: Any = None,
    *,
    sync: Any = None,
    group: Any = None,
) -> Frame:
    notes = _annotations(
        annotations, num_stages=num_stages or None, tl_pipeline_order=order or None, tl_pipeline_stage=stage or None
    )
    return _counted("serial", b, start, stop, annotations=notes)


def _thread_binding(b: Builder, start: Any, stop: Any = None, thread: Any = None) -> Frame:
    stop, thread = (None, stop) if isinstance(stop, str) else (stop, thread)
    ends = (start,) if stop is None else (start, stop)
    return Frame("for", lambda names: _loop(b, next(_hints(names, 1, "i")), "thread_binding", *ends, thread=thread))


def _launch_thread(b: Builder, thread: Any, extent: Any) -> Frame:
    call, dtype = b.call("launch_thread", thread, extent), b.read(extent).dtype

    @contextmanager
    def enter(names: list[str]) -> Iterator[Variable]:
        with b.nested(is_control=False) as lines:
            yield (variable := b.variable(next(_hints(names, 1, "thread")), dtype))
        b.emit("with", (call.syntax, variable.syntax, lines))

    return Frame("with", enter)


def _persistent(
    b: Builder,
    domain: Any,
    wave_size: Any,
    index: Any,
    group_size: Any = 8,
    num_stages: Any = 0,
    *,
    annotations: Any = None,
) -> Frame:
    """Each wave gives a block its next tile. The tiles are numbered along groups of the last axis."""
    *leading, last = as_shape(b, domain)
    group = extreme("max", b, 1, extreme("min", b, group_size, last))
    waves = ceildiv(b, b.product([ceildiv(b, last, group), *leading, group]), wave_size)

    @contextmanager
    def enter(names: list[str]) -> Iterator[Any]:
        notes, hints = _annotations(annotations, num_stages=num_stages or None), _hints(names, len(leading) + 1, "i")
        with _loop(b, "wave", "serial", waves, annotations=notes) as wave:
            rest, digits = b.op("+", b.op("*", wave, wave_size), index), list[Term]()
            for radix in reversed([*leading, group]):
                digits.insert(0, b.op("%", rest, radix))
                rest = b.op("//", rest, radix)
            digits[-1] = b.op("+", b.op("*", rest, group), digits[-1])
            coordinates = [b.bound(next(hints), digit) for digit in digits]
            with b.branch(b.op("<", coordinates[-1], last)):
                yield _one_or_all(coordinates)

    return Frame("for", enter)


def _kernel(
    b: Builder, *grid: Any, threads: Any = None, prelude: Any = None, cluster_dims: Any = None, name: Any = None
) -> Frame:
    extents = [*map(b.folded, as_shape(b, _DEFAULT_THREADS if threads is None else threads))]
    if len(as_shape(b, grid)) > 3 or not 0 < len(extents) <= 3:
        raise b.wrong("a launch has three axes of blocks at most, and from one to three of threads")
    if cluster_dims is not None and any(each != 1 for each in as_shape(b, cluster_dims)):
        raise b.unsupported("a cluster of blocks")
    extents += [1] * (3 - len(extents))
    attrs = {"pragma_import_c": prelude, "tl.kernel_name": name, "tl.launch_threads": extents}

    @contextmanager
    def enter(names: list[str]) -> Iterator[Any]:
        if b.launch:
            raise b.wrong("a `T.Kernel` cannot stand inside another")
        with ExitStack() as stack:
            hints = names if len(names) == len(grid) else ["bx", "by", "bz"]
            blocks = [
                stack.enter_context(_loop(b, hint, "thread_binding", extent, thread=f"blockIdx.{axis}"))
                for hint, extent, axis in zip(hints, grid, "xyz", strict=False)
            ]
            lanes = [b.variable(f"t{axis}") for axis in "xyz"]
            for axis, lane in enumerate(lanes):
                b.emit("declare", [lane.syntax, b.node("name", "T.int32"), b.call("launch_thread_idx", axis).syntax])
            with b.nested() as lines:
                launch = b.launch = Launch(b.block, blocks, list(grid), lanes, extents, attrs.copy())
                yield _one_or_all(blocks)
            b.launch = None
            with b.nested() as head:
                b.evaluate(b.call("reads"))
                b.evaluate(b.call("writes"))
            launch.block.is_open = True  # for the handles that the attributes name
            given = b.call("sblock_attr", {key: each for key, each in sorted(launch.attrs.items()) if each is not None})
            launch.block.is_open = False
            head += [*launch.handles, b.node("expression", given.syntax), *launch.allocations]
            b.emit("with", (b.call("sblock", "tilelang_root").syntax, None, [*head, *lines]))

    return Frame("with", enter)


def _scope(name: str, b: Builder, *args: Any, **keywords: Any) -> Frame:
    """One of TVMScript's own `with` statements."""
    call = b.call(name, *args, **keywords)

    @contextmanager
    def enter(_names: list[str]) -> Iterator[None]:
        with b.nested(is_control=False) as lines:
            yield
        b.emit("with", (call.syntax, None, lines))

    return Frame("with", enter)


def _warp_groups(b: Builder, *groups: Any) -> Frame:
    launch, numbers = b.launched(), sorted({b.folded(each) for each in groups})
    (thread, *others), stride, ranges = launch.threads, launch.thread_extents[0], list[list[int]]()
    for lane, extent in zip(others, launch.thread_extents[1:], strict=True):
        thread = thread if extent == 1 else b.op("+", b.op("*", lane, stride), thread)
        stride = b.op("*", stride, extent)
    for number in numbers:
        if ranges and ranges[-1][1] == number * _WARP_GROUP:
            ranges[-1][1] += _WARP_GROUP
        else:
            ranges.append([number * _WARP_GROUP, (number + 1) * _WARP_GROUP])
    tests = [b.operator("and", b.op(">=", thread, first), b.op("<", thread, end)) for first, end in ranges]
    test = True if -1 in numbers else reduce(partial(b.operator, "or"), tests)

    @contextmanager
    def enter(_names: list[str]) -> Iterator[None]:
        with b.nested(is_control=False) as lines:
            b.evaluate(b.call("attr", 0, "warp_specialize", 1))
            yield
        b.emit("if", (b.syntax(test), lines, []))

    return Frame("with", enter)


def _grid_extents(b: Builder) -> list[Scalar]:
    return [*b.launched().grid, 1, 1, 1][:3]


_QUESTIONS: Final[dict[str, Callable[[Builder], Sequence[Any]]]] = {
    "get_thread_binding": lambda b: b.launched().threads,
    "get_block_binding": lambda b: b.launched().blocks,
    "get_thread_extent": lambda b: b.launched().thread_extents,
    "get_block_extent": _grid_extents,
}


def _asked(name: str, b: Builder, dim: Any = 0) -> Any:
    return _QUESTIONS[name](b)[dim]


def _asked_of_all(name: str, b: Builder) -> list[Any]:
    return list(_QUESTIONS[name](b))


FUNCTIONS: Final[dict[str, Callable[..., Any]]] = {
    **dict.fromkeys(("Kernel", "ClusterKernel"), _kernel),
    **dict.fromkeys(("ws", "WarpSpecialize"), _warp_groups),
    **dict.fromkeys(("serial", "Serial"), partial(_counted, "serial")),
    **dict.fromkeys(("vectorized", "Vectorized"), partial(_counted, "vectorized")),
    **dict.fromkeys(("unroll", "Unroll"), _unroll),
    "parallel": partial(_counted, "parallel"),
    "Parallel": _parallel,
    "Pipelined": _pipelined,
    "Persistent": _persistent,
    "grid": lambda b, *extents: _nest(b, "serial", extents),
    "thread_binding": _thread_binding,
    "launch_thread": _launch_thread,
    **{name: partial(_scope, name) for name in ("attr", "sblock")},
    "ws_op": lambda b, op_id: Frame("with", lambda _: nullcontext()),
    **{name: partial(_asked, name) for name in _QUESTIONS},
    **{f"{name}s": partial(_asked_of_all, name) for name in _QUESTIONS},
}
