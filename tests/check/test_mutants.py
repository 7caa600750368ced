"""The checker can fail: it reports the mistakes that are put into our own lowered kernels."""

import generators
import pytest
from helpers import SAMPLES, kernel, nest
from mutations import KINDS, mutants, removed_barriers

from irtool import api

SOURCES = [path.read_text() for path in SAMPLES if not path.stem.endswith(("by_tvm", "pipeline", "plain"))]
SOURCES += [generators.rows(seed)[0] for seed in range(6)]


def reports(text, kind):
    """Return, for each mutant of a kernel, the codes of its error and of its warnings."""
    source = api.parse(text)
    verdicts = [api.check(mutant, against=source)[0] for mutant, _ in mutants(api.lower(source).module, kind)]
    return [(each.error and each.error.code, {warning.code for warning in each.warnings}) for each in verdicts]


def test_every_barrier_is_missed_when_it_is_gone():
    found = [error for text in SOURCES for error, _ in reports(text, removed_barriers)]
    assert (set(found), len(found) > 10) == ({"race"}, True)


def test_nearly_all_other_mistakes_are_reported(record_property):
    """The rest change no result: they drop a guard that only saves work, or change a value that is never used."""
    found = {
        kind.__name__: [
            bool(error) or "race" in warnings for text in SOURCES for error, warnings in reports(text, kind)
        ]
        for kind in KINDS
    }
    counts = {name: (sum(each), len(each)) for name, each in found.items()}
    record_property("reported", counts)
    caught, total = map(sum, zip(*counts.values(), strict=True))
    assert min(total for _, total in counts.values()) >= 20
    assert caught >= 0.95 * total, counts


@pytest.mark.parametrize("lane", range(0, 128, 21))
@pytest.mark.parametrize(
    ("op", "dtype", "start"),
    [
        ("T.max({}, {})", "float32", "-1e30"),
        ("T.min({}, {})", "int8", 127),
        ("{} | {}", "int32", 0),
        ("{} + {}", "float16", 0),
    ],
)
def test_one_lost_lane_shows(op, dtype, start, lane):
    def module(guard):
        block = f"""
            with T.sblock("B"):
                i = T.axis.spatial(2, b)
                k = T.axis.reduce(1024, step * 128 + tx)
                T.where({guard})
                with T.init():
                    B[i] = T.{dtype}({start})
                B[i] = {op.format("B[i]", "A[i, k]")}
        """
        loops = [("b", 2, "blockIdx.x"), ("step", 8, ""), ("tx", 128, "threadIdx.x")]
        return api.parse(kernel(nest(loops, block), A=((2, 1024), dtype), B=((2,), dtype)))

    (verdict,) = api.check(api.lower(module(f"tx != {lane}")).module, against=module("tx >= 0"))
    assert verdict.error.code == "mismatch"
