"""`.npz` files of inputs and results."""

import io
import zipfile
from collections.abc import Mapping
from typing import IO

import numpy as np

from irtool.diagnostics import Diagnostic
from irtool.interp.numerics import Array


def load_arrays(file: IO[bytes]) -> dict[str, Array]:
    """Nothing is ever unpickled."""
    arrays, subject = {}, f"{file.name} is not an .npz file"
    try:
        with zipfile.ZipFile(file if file.seekable() else io.BytesIO(file.read())) as archive:
            for member in archive.namelist():
                subject = f"`{(name := member.removesuffix('.npy'))}` in {file.name} cannot be read"
                with archive.open(member) as stored:
                    arrays[name] = np.lib.format.read_array(stored, allow_pickle=False)
    except MemoryError as error:
        raise Diagnostic("limit", f"{subject}: {error}", None) from None
    except Exception as error:  # a damaged file fails in zipfile, zlib, tokenize or NumPy, each in its own way
        cause = "it holds Python objects, which irtool never unpickles" if "allow_pickle" in str(error) else error
        advice = "write arrays of numbers with `numpy.savez(path, A=..., B=...)`"
        raise Diagnostic("type", f"{subject}: {cause}", None, help=advice) from None
    return arrays


def archive_of(arrays: Mapping[str, Array]) -> bytes:
    # Not `numpy.savez`, which takes names as keywords and so cannot store a buffer named "file".
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    return data.getvalue()
