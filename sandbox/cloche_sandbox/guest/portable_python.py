"""Packs this Python, with its loader and libraries and the runner, so that it runs in any Linux image at all."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import cloche_runner
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.core.cache import cached_folder

INSIDE = "/.cloche/kit"


def command(module: str) -> list[str]:
    """Gives the command that runs, in the sandbox, the `main` of one of the runner's modules."""
    python = [f"{INSIDE}/lib/loader", "--library-path", f"{INSIDE}/lib", f"{INSIDE}/python", "-ISXutf8"]
    return [*python, "-c", f"from cloche_runner.{module} import main; main()"]


def _runner_sources() -> list[Path]:
    return sorted(Path(cloche_runner.__file__).parent.rglob("*.py"))


def ensure(cache: Path) -> Path:
    """Gives the cache's folder that is shown at INSIDE, and packs it first if Python or the runner has changed."""
    if sys.platform != "linux":
        raise ClocheError("Cloche puts its own Python in the container, so it needs Linux; use compose.yaml elsewhere.")
    key: list[object] = [sys.version]
    for file in (Path(sys.executable), *_runner_sources()):
        info = file.stat()
        key.append((file.name, info.st_size, info.st_mtime_ns))
    return cached_folder(cache, "kit", key, _build)


def _runner_modules() -> list[str]:
    top = Path(cloche_runner.__file__).parent.parent
    sources = [source.relative_to(top) for source in _runner_sources() if source.stem != "__init__"]
    return [".".join(source.with_suffix("").parts) for source in sources]


def _import_path() -> str:
    """Gives the folders in which a bare interpreter finds the runner and the one package that it needs."""
    specs = [importlib.util.find_spec(name) for name in ("cloche_runner", "tenacity")]
    return os.pathsep.join(str(Path(spec.origin).parent.parent) for spec in specs if spec and spec.origin)


def _build(folder: Path) -> None:
    packer = Path(__file__).with_name("packer.py")
    done = subprocess.run(
        [sys.executable, "-IS", packer, folder, _import_path(), *_runner_modules()],
        capture_output=True,
        text=True,
        cwd="/",
    )
    if done.returncode:
        raise ClocheError(f"Cannot pack this Python for the container: {done.stderr.strip()[-300:]}")
