"""Chooses the observers that a kernel's asynchronous instructions call for."""

from collections.abc import Sequence

from irtool.analysis.kernels import Kernel
from irtool.interp.async_copies import AsyncCopies
from irtool.interp.completions import Completions
from irtool.interp.fences import ProductRegisters, ProxyFences
from irtool.interp.findings import Findings
from irtool.interp.observers import Observer
from irtool.interp.races import RaceDetector
from irtool.ir.traverse import walk
from irtool.ops.async_copy import has_async_copies
from irtool.ops.wgmma import uses_async_proxy


def async_observers(kernel: Kernel, findings: Findings, others: Sequence[Observer]) -> list[Observer]:
    """They follow the `others`. Proxy fences are judged with the barriers, since a compiler adds both late."""
    has_proxy = any(map(uses_async_proxy, walk(kernel.body)))
    if not has_proxy and not has_async_copies(kernel.body):
        return []
    detector = next((each for each in others if type(each) is RaceDetector), None)
    completions = Completions(kernel, findings, detector)
    found: list[Observer] = [completions, ProductRegisters(kernel, findings)] if has_proxy else [completions]
    found += [ProxyFences(kernel, findings, detector)] if has_proxy and detector else []
    return [*found, AsyncCopies(kernel, findings, (*others, *found), completions)]
