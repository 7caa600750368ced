"""Detects vectors of adjacent lanes that do not start at a multiple of their size."""

import numpy as np

from irtool.interp.accesses import Address
from irtool.interp.findings import Findings
from irtool.interp.numerics import Array
from irtool.interp.observers import Observer
from irtool.ir.addressing import ALIGNMENT, is_unit_ramp
from irtool.ir.nodes import Access


class Alignment(Observer):
    """`splits_loads` says that the code is TVM's, whose generator loads such a vector lane by lane."""

    def __init__(self, findings: Findings, splits_loads: bool) -> None:
        self._findings = findings
        self._splits_loads = splits_loads

    def watches(self, access: Access) -> bool:
        return access.buffer.space != "local" and is_unit_ramp(access)

    def load(self, address: Address) -> bool:
        self._check(address, "reads", self._splits_loads)
        return False

    def store(self, address: Address, data: Array) -> None:
        self._check(address, "writes", False)

    def _check(self, address: Address, verb: str, is_split: bool) -> None:
        access = address.access
        size = min(ALIGNMENT, access.dtype.bytes)
        if not (flags := address.offsets[0] * access.buffer.dtype.bytes % size != 0).any() or not address.is_wide:
            return
        advice = (
            "TVM loads such a vector lane by lane" if is_split else "a GPU faults on that: move the lanes one by one"
        )
        problem = f"starts a vector of {access.dtype.bytes} bytes, but is not aligned to {size}"
        fault = address.fault(flags, problem, verb, help=advice, is_warning=is_split)
        self._findings.add(fault, int(np.count_nonzero(address.points.each(flags))))
