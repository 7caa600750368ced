"""Calls the functions of `device` in their own process, which is started once and kept until something goes wrong."""

import atexit
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import ParamSpec, TypeVar

from irtool.diagnostics import UsageError
from irtool.runtime.messages import DriverFault, Unavailable

_P = ParamSpec("_P")
_R = TypeVar("_R")

_START = "import sys; sys.path[:] = sys.argv[1:]; from irtool.runtime.device import serve; serve()"
_lock = threading.Lock()
_process: subprocess.Popen[bytes] | None = None


def call(function: Callable[_P, _R], *arguments: _P.args, **_: _P.kwargs) -> _R:
    """Raises `TimeoutError` if the function ran into its time limit."""
    global _process
    with _lock:
        # In a session of its own, it does not get the terminal's Ctrl-C, and so prints nothing of it.
        process = _process = _process or subprocess.Popen(
            [sys.executable, "-P", "-c", _START, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert process.stdin and process.stdout
        try:
            pickle.dump((function, arguments), process.stdin, protocol=5)
            process.stdin.flush()
            reply: _R = pickle.load(process.stdout)
            if isinstance(reply, Exception):
                raise reply
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            status = process.wait()
            stop()
            if status == -signal.SIGALRM:
                raise TimeoutError from None
            raise DriverFault(f"the process that holds the GPU ended with status {status}", None) from None
        except BaseException as error:
            process.kill()
            stop()
            if isinstance(error, Unavailable):
                raise UsageError(str(error)) from None
            raise
    return reply


@atexit.register
def stop() -> None:
    """Let the process end, and give the GPU back."""
    global _process
    process, _process = _process, None
    if process:
        with suppress(BrokenPipeError), process:  # closes its pipes, and waits
            pass
