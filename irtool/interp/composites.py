"""Translates the update of a composite reduction. Any number of points may update one element at once."""

import numpy as np

from irtool.interp import accesses
from irtool.interp.accesses import Address
from irtool.interp.composite_states import States, Summary, of_elements
from irtool.interp.expressions import Translator
from irtool.interp.memory import listed
from irtool.interp.numerics import Array
from irtool.interp.points import Action, Points
from irtool.interp.poison import or_clean, unless_clean, worst
from irtool.ir.nodes import Access, Call
from irtool.ops.composite import Composite, is_state


def update(translator: Translator, target: Access, call: Call, record: Composite) -> Action:
    state, dtype, (_, operand, *index) = translator.state, target.dtype, call.args
    locate, write = accesses.locator(translator, target, "writes"), accesses.writer(translator, target)
    partial = operand.args[0] if is_state(operand) else None
    of_partial = accesses.locator(translator, partial, "reads") if isinstance(partial, Access) else None
    operands = [translator.value(each) for each in (partial or operand, *index)]

    def whole(address: Address | None, points: Points) -> tuple[Address, Array | None]:
        """Return an address that is in bounds, and poison where it holds no reduction."""
        if address is None or address.points is not points:
            state.findings.conclude()
        assert address is not None
        cause = f"no store has started the reduction into this element of `{address.access.buffer.name}`"
        is_unstarted = address.memory.is_unstarted(address.elements, address.access.dtype)
        return address, state.poisons.mark(is_unstarted, address.span, cause)

    def parts_at(points: Points, poison: Array | None) -> Summary:
        def flat(array: Array) -> Array:
            return points.each(array).ravel()

        if of_partial is None:
            data, poisons = zip(*(each(points) for each in operands), strict=True)
            return of_elements(flat(data[0]), flat(data[1]) if index else None, flat(or_clean(worst(poison, *poisons))))
        address, unstarted = whole(of_partial(points), points)
        parts = (address.memory.states or States()).of(flat(listed(address.elements)))
        if (poison := worst(poison, unstarted, operands[0](points)[1])) is None:
            return parts
        return parts._replace(size=parts.size + (flat(poison) != 0), poison=flat(poison))

    def run(points: Points) -> None:
        address, unstarted = whole(locate(points), points)
        memory, at, parts = address.memory, listed(address.elements), parts_at(points, unstarted)
        states, memory.states = memory.states or States(), None  # a plain store would clear them
        states.take(record.best, points.each(at).ravel(), parts)
        size, value, extra, poison = states.of(at)
        if record.best:
            result = np.where(size > 0, extra, dtype.highest).astype(dtype.name)
        else:
            result = state.arithmetic.variance(np.where(size > 0, extra / size, np.nan), value, size, dtype)
        write(address, (result, unless_clean(poison * (size > 0))))
        memory.states = states

    return run
