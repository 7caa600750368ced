"""Files that irtool writes: replaced whole, or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_OPEN_FILES = ("/dev/std", "/dev/fd/", "/proc/")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to. It takes the place of `path` if the block succeeds."""
    real = Path(os.path.realpath(path))
    draft = real.with_name(f".{real.name}.{os.urandom(4).hex()}.tmp")
    try:
        yield draft
        with suppress(FileNotFoundError):
            shutil.copymode(real, draft)
        draft.replace(real)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            draft.unlink()


def is_stream(path: Path) -> bool:
    """Tell whether a path is a pipe, a device or an open file, which a rename would destroy."""
    return (path.exists() and not path.is_file()) or str(path).startswith(_OPEN_FILES)


def write_bytes(path: Path, data: bytes) -> None:
    if is_stream(path):
        with path.open("ab") as stream:
            stream.write(data)
    else:
        with replacing(path) as draft:
            draft.write_bytes(data)


def cache_folder() -> Path:
    """Return the user's own cache folder, which may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "irtool"
