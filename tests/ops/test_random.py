import shutil

import numpy as np
import pytest
from helpers import check, fault, tilelang

from irtool import api

ZEROS = [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
"""The known answer of Philox4x32-10 for a counter and a key of 0."""


def drawing(start, value="T.rng_rand()", threads=1, size=4, dtype="uint32"):
    return tilelang(
        f"T.rng_init({start})\nfor i in T.parallel({size}):\n    Y[i] = {value}", threads, Y=((size,), dtype)
    )


def drawn(*args, backend="sim", **options):
    return api.run(api.parse(drawing(*args, **options)), {}, backend=backend).arrays["Y"]


def test_the_known_answer():
    check(drawing('0, 0, 0, "curandStatePhilox4_32_10_t"'), {}, {"Y": ZEROS})


def test_an_offset_skips_words():
    np.testing.assert_array_equal(drawn("7, 3, 5", size=6), drawn("7, 3, 0", size=11)[5:])


def test_threads_take_iterations_in_turns_at_every_stage():
    own = [drawn(f"7, {thread}, 0", size=3) for thread in range(4)]
    check(drawing("7, tx, 0", threads=4, size=12), {}, {"Y": np.stack(own, 1).ravel()})


def test_floats_follow_from_the_words():
    uniform = (np.array(ZEROS) + 0.5) / 2**32
    check(drawing("0, 0, 0", 'T.rng_rand_float("uniform")', dtype="float32"), {}, {"Y": uniform}, 1e-6)
    radius, angle = np.sqrt(-2 * np.log(uniform[::2])), 2 * np.pi * uniform[1::2]
    normal = np.stack([np.sin(angle) * radius, np.cos(angle) * radius], 1).ravel()
    check(drawing("0, 0, 0", 'T.rng_rand_float("normal")', dtype="float32"), {}, {"Y": normal}, 1e-5)


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
@pytest.mark.parametrize("backend", ["emu", "c"])
def test_emitted_code_draws_the_same(backend):
    start = "T.int64(-3), T.int64(1099511627777) + tx, T.int64(35184372088831)"
    np.testing.assert_array_equal(drawn(start, threads=4, size=24, backend=backend), drawn(start, threads=4, size=24))


@pytest.mark.parametrize(
    "text",
    [drawing('0, 0, 0, "curandStateXORWOW_t"'), drawing("0, 0, 0", 'T.rng_rand_float("normal")', dtype="float64")],
)
def test_other_generators_and_widths_are_unsupported(text):
    assert fault(api.parse, text)[0] == "unsupported"
