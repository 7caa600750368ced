"""The process that holds the GPU. Only it imports PyCUDA.

A wait for the GPU has no time limit and ignores Ctrl-C, and a fault spoils the whole context. So irtool sends its
requests here, and starts a new process when this one has died or been killed.
"""

import atexit
import os
import pickle
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any, Final

from irtool.runtime.messages import Call, Device, DriverFault, Unavailable, Work

_FORMATS: Final = {1: "B", 2: "H", 4: "I", 8: "Q"}  # PyCUDA takes a scalar of any type as the bits of an unsigned


@cache
def find_driver() -> Any:
    """Return PyCUDA's driver module, with the first device's context current."""
    try:
        import pycuda.driver as driver
    except ModuleNotFoundError as error:
        raise Unavailable(
            f"the backend cuda needs PyCUDA ({error}): in irtool's folder, run `pip install '.[cuda]'`"
        ) from None
    except ImportError as error:
        raise Unavailable(f"the NVIDIA driver cannot be loaded ({error}): install it, or use `--backend emu`") from None
    try:
        driver.init()
        if not driver.Device.count():
            raise driver.RuntimeError("the driver lists none")
        context = driver.Device(0).retain_primary_context()
        context.push()
        atexit.register(lambda: (context.pop(), context.detach()))  # or else PyCUDA aborts the process
    except driver.RuntimeError as error:
        raise Unavailable(
            f"there is no CUDA device ({error}): check CUDA_VISIBLE_DEVICES, or use `--backend emu`"
        ) from None
    except driver.Error as error:
        raise Unavailable(
            f"the NVIDIA driver does not start ({error}): check `nvidia-smi`, or use `--backend emu`"
        ) from None
    return driver


@contextmanager
def _at(call: int | None) -> Iterator[None]:
    try:
        yield
    except find_driver().Error as error:
        raise DriverFault(str(error), call) from None


@contextmanager
def within(seconds: float) -> Iterator[None]:
    """End the process if the block takes longer. That works in the driver's own code too, and without irtool."""
    signal.setitimer(signal.ITIMER_REAL, seconds)
    yield
    signal.setitimer(signal.ITIMER_REAL, 0)


def describe() -> Device:
    device = find_driver().Device(0)
    major, minor = device.compute_capability()
    return Device(device.name(), major * 10 + minor)


class Launches:
    """A cubin's calls, ready to be made on the buffers at some addresses. PyCUDA unloads the cubin with it."""

    def __init__(self, cubin: bytes, calls: list[Call], addresses: list[int]) -> None:
        driver = find_driver()
        try:
            self.module = driver.module_from_buffer(cubin)
        except driver.Error as error:
            raise Unavailable(
                f"the driver refuses NVRTC's code ({error}): update it, or install the NVRTC of its version"
            ) from None
        self.addresses = addresses
        self.kernels: dict[str, Any] = {}
        for call in sorted(calls, key=lambda call: -call.shared_bytes):
            if call.kernel not in self.kernels:
                self.kernels[call.kernel] = self._kernel(call)
        self.steps = list(map(self._launch, calls))

    def _kernel(self, largest: Call) -> Any:
        kernel = self.module.get_function(largest.kernel)
        if largest.shared_bytes:
            kernel.set_attribute(find_driver().function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES, largest.shared_bytes)
        return kernel.prepare(["P" if isinstance(each, int) else _FORMATS[len(each)] for each in largest.arguments])

    def _launch(self, call: Call) -> Callable[[], object]:
        values = [
            self.addresses[each] if isinstance(each, int) else int.from_bytes(each, sys.byteorder)
            for each in call.arguments
        ]
        return partial(
            self.kernels[call.kernel].prepared_call, call.grid, call.block, *values, shared_size=call.shared_bytes
        )

    def run_once(self, time_limit: float) -> None:
        """Wait after each launch, so that a fault names its own."""
        with within(time_limit):
            for number, launch in enumerate(self.steps):
                with _at(number):
                    launch()
                    find_driver().Context.synchronize()


class Loaded:
    """Work that is on the device. PyCUDA frees its memory with it."""

    def __init__(self, work: Work) -> None:
        driver = find_driver()
        self.sizes = [each if isinstance(each, int) else len(each) for each in work.buffers]
        self.memories = [driver.mem_alloc(max(1, size)) for size in self.sizes]
        for memory, contents in zip(self.memories, work.buffers, strict=True):
            if contents and isinstance(contents, int):
                driver.memset_d8(memory, work.poison, contents)
            elif contents:
                driver.memcpy_htod(memory, contents)
        self.launches = Launches(work.cubin, work.calls, list(map(int, self.memories)))

    def fetch(self, number: int) -> bytearray:
        contents = bytearray(self.sizes[number])
        if contents:
            find_driver().memcpy_dtoh(contents, self.memories[number])
        return contents


def execute(work: Work, time_limit: float) -> list[bytearray]:
    """Run the calls, and return the outputs."""
    loaded = Loaded(work)
    loaded.launches.run_once(time_limit)
    return list(map(loaded.fetch, work.outputs))


def serve() -> None:
    """Answer requests, each a function and its arguments, until irtool hangs up."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever else is printed
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    with suppress(EOFError, BrokenPipeError):
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            try:
                find_driver()
                with _at(None):
                    reply = function(*arguments)
            except Exception as error:
                reply = error
            pickle.dump(reply, replies, protocol=5)
            replies.flush()
