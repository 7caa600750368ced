"""Damages kernels, and holds irtool to a right result or a located diagnostic. `scripts/fuzz.py` does so for long."""

import re
from random import Random

import generators
import plain_loops
import tile_programs
from helpers import SAMPLES, indent, reread
from kernels import CORNERS

from irtool import api
from irtool.views.reports import report

TEXTS = [path.read_text() for path in SAMPLES if path.stem != "softmax"] + [
    text for text in CORNERS.values() if "16384" not in text
]
MAKERS = (
    generators.reduction_block,
    generators.composite,
    generators.rows,
    generators.allreduce,
    generators.exchange,
    plain_loops.plain_loops,
    tile_programs.tile_program,
    tile_programs.handover,
)
TOKENS = (
    r"\b\d+",
    r'"[^"\n]*"',
    r"T\.[\w.]+",
    r"\b(?<![.\"])[A-Za-z_]\w*\b(?![.\"])",
    r" [-+*/%<>=]+ ",
    r"[][(),:]",
    r"\b\w+\[[^][]*\]",
    r"T\.[\w.]+\([^()]*\)",
)
ODDITIES = ("", "0", "-1", "1.5", "True", "None", "()", "[]", "{}", '""', "2147483648", "1e999", "0:2", "lambda: 0")
CHARACTERS = "\0\t\n\r\f \"#'(),.:;=@[\\]{}é\u2028"
TARGETS = (None, None, "cuda:sm_90", "cuda:sm_75", "rocm", "c")
PYTHON = """\
import sys

HALF, NAME = 16, sys.argv[0]


def make(rows, *rest):
    LANES = HALF * 2
{}    return [each for each in rest if each < rows]
"""


def _other_token(random, text):
    kind = random.choice(TOKENS)
    pool = re.findall(random.choice((kind,) * 12 + TOKENS), random.choice((text, text, random.choice(TEXTS))))
    return kind, lambda _: random.choice(pool if pool and random.random() < 0.8 else ODDITIES)


def _other_number(random, _text):
    return TOKENS[0], lambda old: str(random.choice((0, 1, 2, 3, 33, int(old) - 1, int(old) + 1, int(old) * 2)))


def _other_lines(random, _text):
    """Drop, repeat or swap lines, or move one in or out."""

    def change(old):
        first, second = old.splitlines(keepends=True)[:2]
        return random.choice((second, first + old, second + first, first[4:] + second, "    " + old))

    return r"(?m)^.*\n.*\n", change


def _other_character(random, _text):
    return r"(?s).", lambda old: random.choice(("", old)) + random.choice(CHARACTERS)


def mutated(seed):
    """Return a damaged text, the target to lower it for, and the ending of its file's name."""
    random = Random(seed)
    text = random.choice(TEXTS) if random.random() < 0.7 else random.choice(MAKERS)(seed)[0]
    suffix = ".py" if random.random() < 0.2 else ".tir"
    text = PYTHON.format(indent(text.replace("32,", "LANES,", 1))) if suffix == ".py" else text
    for _ in range(random.choice((1, 1, 1, 2, 3))):
        (mutation,) = random.choices((_other_token, _other_number, _other_lines, _other_character), (8, 8, 2, 1))
        pattern, change = mutation(random, text)
        if found := list(re.finditer(pattern, text)):
            place = random.choice(found)
            text = text[: place.start()] + change(place[0]) + text[place.end() :]
    return text, random.choice(TARGETS), suffix


def _require_located(error):
    assert error.labels, f"no place is given for: {error.message}"
    assert all(0 <= start <= end <= len(error.source.text) for (start, end), _ in error.labels), error.message
    assert report(error)[0][0].endswith(f"[{error.code}]")
    for other in error.others:
        _require_located(other)


def _is_the_source_s(error, text):
    """Tell whether a finding that first shows after a pass may have been in the text all along."""
    if error.code == "race":  # the passes owe only the barriers between statements of thread-bound loops
        is_shared = re.search(rf"\b{error.message.split('`')[1].partition('[')[0]} = .*shared", text)
        return "launch_thread" in text or not is_shared or len({span for span, _ in error.labels}) == 1
    # A damaged reducer has no identity, or depends on the order.
    return error.code == "deadlock" or "comm_reducer" in text


def _check(module, target):
    for verdict in api.check(module, target=target, trials=2):
        if error := verdict.error:
            row = verdict.rows[verdict.bad]
            is_fair = not verdict.bad or row.status == "refused" or _is_the_source_s(error, module.source.text)
            assert is_fair, f"{row.stage.name} gives {error.code}"
            raise error


def outcome(text, target, suffix):
    """Return the last step that a text came to, and how that ended. Any exception is a fault in irtool."""
    step = "read"
    try:
        module = api.parse(text, f"mutant{suffix}")
        reread(module)
        step = "lower"
        reread(api.lower(module, target=target).module)
        step = "emit"
        if target != "rocm":
            api.emit(module, target=target)
        step = "check"
        _check(module, target)
    except api.Diagnostic as error:
        _require_located(error)
        return step, error.code
    except api.UsageError:
        return step, "usage"
    return step, "right"
