"""Compiled files, kept under the hash of all that went into them."""

import atexit
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from irtool.files import cache_folder, replacing


@cache
def _own_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="irtool-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _folder() -> Path:
    """Return the user's cache or, if that cannot be written, a folder that lasts as long as this process."""
    with suppress(OSError):
        cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder := cache_folder() / "compiled").mkdir(mode=0o700, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder.absolute()
    return _own_folder()


def cached(ingredients: object, suffix: str, make: Callable[[Path], object]) -> Path:
    """Return the file for some ingredients, which `make` writes if there is none yet."""
    path = _folder() / (hashlib.sha256(repr(ingredients).encode()).hexdigest()[:32] + suffix)
    if not path.exists():
        with replacing(path) as draft:
            make(draft)
    return path
