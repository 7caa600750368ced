"""Runs `tests/fuzzing.py` for some minutes, and saves each text that irtool fails on or is slow for."""

import argparse
import resource
import signal
import sys
import time
import traceback
from collections import Counter
from itertools import count
from pathlib import Path
from types import FrameType

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import fuzzing

MEMORY = 4 << 30
PATIENCE = 40  # seconds of CPU time for one text


class TooSlow(BaseException):
    """Not an `Exception`, which the pipeline would take for a pass's failure."""


def give_up(_signal: int, _frame: FrameType | None) -> None:
    raise TooSlow


def attempt(seed: int, folder: Path) -> tuple[str, str]:
    text, target, suffix = fuzzing.mutated(seed)
    signal.setitimer(signal.ITIMER_PROF, PATIENCE)
    try:
        return fuzzing.outcome(text, target, suffix)
    except (Exception, TooSlow) as error:
        signal.setitimer(signal.ITIMER_PROF, 0)
        trace = "".join(traceback.format_exception(error, limit=-6)).splitlines()
        comments = "".join(f"# {line}\n" for line in [f"target: {target}", *trace])
        (folder / f"{seed}{suffix}").write_text(f"{text}\n{comments}", encoding="utf-8", newline="")
        print(f"{folder}/{seed}{suffix} ({target}): {error.__cause__ or error!r:.150}", flush=True)
        return "FAILED", type(error).__name__
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the failing texts go")
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    signal.signal(signal.SIGPROF, give_up)
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    tally: Counter[tuple[str, str]] = Counter()
    seeds, start = count(options.first_seed), time.monotonic()
    try:
        while time.monotonic() - start < 60 * options.minutes:
            tally[attempt(next(seeds), options.folder)] += 1
    except KeyboardInterrupt:
        print("stopped early")
    for (step, ending), times in sorted(tally.items()):
        print(f"{times:>9,}  {step}: {ending}")
    minutes, busy = (time.monotonic() - start) / 60, time.process_time() / 60
    print(f"{tally.total():>9,}  texts in {minutes:.1f} minutes, {busy:.1f} of them on a CPU")
    return int(any(step == "FAILED" for step, _ in tally))


if __name__ == "__main__":
    sys.exit(main())
