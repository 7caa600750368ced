"""Makes an environment for a GPU machine. It sees this Python's packages, so that only what those lack is installed.

Usage: PYTHON scripts/gpu_venv.py FOLDER, in the clone. If there is a folder wheels/, no network is used.
"""

import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

HAS_NVRTC = "from irtool.runtime.nvrtc import require_compiler; require_compiler(90)"


def create(folder: Path) -> Path:
    """Return the new Python. `--system-site-packages` would not do, as this one may itself be in an environment."""
    venv.create(folder, clear=True, symlinks=True)
    (own,) = folder.glob("lib/python*/site-packages")
    theirs = site.getsitepackages() + [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)
    (own / "machine.pth").write_text("".join(f"import site; site.addsitedir({each!r})\n" for each in theirs))
    # CUDA's libraries and headers are looked for in an environment's own folder, and not along sys.path.
    for libraries in (Path(each, "nvidia") for each in theirs):
        if libraries.is_dir():
            shutil.copytree(libraries, own / "nvidia", copy_function=_link, dirs_exist_ok=True)
    return folder / "bin" / "python"


def _link(source: str, link: str) -> None:
    if not Path(link).exists():
        Path(link).symlink_to(source)


def install(python: Path, *arguments: str) -> None:
    offline = ["--no-index", "--find-links", "wheels"] * Path("wheels").is_dir()
    if subprocess.call([python, "-m", "pip", "install", "--quiet", "--no-build-isolation", *offline, *arguments]):
        sys.exit("error: pip failed" + ". `make wheels-all` also collects NumPy and CUDA's packages" * bool(offline))


if __name__ == "__main__":
    python = create(Path(sys.argv[1]))
    install(python, "setuptools>=70.1")
    install(python, "--editable", ".[cuda-toolkit,test]")
    if subprocess.call([python, "-c", HAS_NVRTC], stderr=subprocess.DEVNULL):
        install(python, "--editable", ".[cuda]")
