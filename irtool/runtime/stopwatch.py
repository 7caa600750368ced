"""Times launches with events and a cold L2 cache. It runs in the process that holds the GPU."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial
from statistics import median
from time import perf_counter
from typing import Final

from irtool.runtime.device import Launches, Loaded, find_driver, within
from irtool.runtime.messages import Call, Work

EVICTION_SOURCE: Final = """struct alignas(16) Words { unsigned a, b, c, d; };

// Each block reads 64 kB. The store, which keeps the loads alive, is never made.
extern "C" __global__ void evict(Words* memory) {
  unsigned seen = 0;
  for (int step = 0; step < 16; ++step) {
    const Words words = memory[(blockIdx.x * 16ull + step) * 256 + threadIdx.x];
    seen |= words.a | words.b | words.c | words.d;
  }
  if (!seen) memory->a = 0;
}
"""
_EVICTED_BY_BLOCK: Final = 64 << 10
_EVICTED_CACHES: Final = 8
_WARM_UP_SECONDS: Final = 0.025
_TIMED_SECONDS: Final = 0.1
_COPY_BYTES: Final = 512 << 20

Step = Callable[[], object]


class Stopwatch:
    """`eviction` is the cubin of `EVICTION_SOURCE`.

    Before each run, that kernel reads several times the L2 cache's size. A write would drive the inputs out too, but
    would leave dirty lines for the timed kernel to write back. The read also keeps the GPU busy while the launches are
    queued, so Python's own time stays out of the figure.
    """

    def __init__(self, eviction: bytes, time_limit: float) -> None:
        self.driver = driver = find_driver()
        self.time_limit = time_limit
        cache_bytes = max(1 << 20, driver.Device(0).get_attribute(driver.device_attribute.L2_CACHE_SIZE))
        blocks = _EVICTED_CACHES * cache_bytes // _EVICTED_BY_BLOCK
        self.evicted = driver.mem_alloc(blocks * _EVICTED_BY_BLOCK)
        driver.memset_d8(self.evicted, 0x5A, blocks * _EVICTED_BY_BLOCK)
        self.eviction = Launches(eviction, [Call("evict", (blocks, 1, 1), (256, 1, 1), 0, (0,))], [int(self.evicted)])
        self.start, self.end = driver.Event(), driver.Event()

    def sample(self, steps: Sequence[Step], before: Sequence[Step] = ()) -> float:
        """Return the seconds of one run of some steps. Those `before` are not timed."""
        with within(self.time_limit):
            for step in (*before, *self.eviction.steps, self.start.record, *steps, self.end.record):
                step()
            self.end.synchronize()
        return float(self.end.time_since(self.start)) / 1e3

    def samples(self, steps: Sequence[Step], before: Sequence[Step] = ()) -> list[float]:
        """Return the seconds of each run, after a warm-up."""

        def repeat(seconds: float, least: int) -> list[float]:
            samples, deadline = list[float](), perf_counter() + seconds
            while len(samples) < least or perf_counter() < deadline:
                samples.append(self.sample(steps, before))
            return samples

        repeat(_WARM_UP_SECONDS, 1)
        return repeat(_TIMED_SECONDS, 9)

    @cached_property
    def copy_bandwidth(self) -> float:
        """The bytes that a copy within the device reads and writes in a second."""
        driver = self.driver
        size = min(_COPY_BYTES, driver.mem_get_info()[0] // 4)
        source, target = driver.mem_alloc(size), driver.mem_alloc(size)
        driver.memcpy_htod(source, os.urandom(min(size, 1 << 20)))
        filled = 1 << 20
        while filled < size:  # not zeros, which a device may move faster
            driver.memcpy_dtod(int(source) + filled, source, min(filled, size - filled))
            filled *= 2
        return float(2 * size / median(self.samples([partial(driver.memcpy_dtod, target, source, size)])))


_stopwatch = lru_cache(maxsize=1)(Stopwatch)


def measure(work: Work, changed: list[int], eviction: bytes, time_limit: float) -> tuple[list[float], float]:
    """Return the seconds of each run, and a copy's bandwidth. The inputs in `changed` are put back before each run."""
    driver, loaded, stopwatch = find_driver(), Loaded(work), _stopwatch(eviction, time_limit)
    restores = [
        partial(driver.memcpy_dtod, loaded.memories[at], driver.to_device(work.buffers[at]), loaded.sizes[at])
        for at in changed
        if loaded.sizes[at]
    ]
    loaded.launches.run_once(time_limit)
    return stopwatch.samples(loaded.launches.steps, restores), stopwatch.copy_bandwidth
