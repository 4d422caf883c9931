"""The kit: this Python with its loader and libraries, and the runner. It runs in any Linux image, even an empty one."""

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
    """Runs the `main` of one of the runner's modules."""
    python = [f"{INSIDE}/lib/loader", "--library-path", f"{INSIDE}/lib", f"{INSIDE}/python", "-ISXutf8"]
    return [*python, "-c", f"from cloche_runner.{module} import main; main()"]


def _runner_sources() -> list[Path]:
    return sorted(Path(cloche_runner.__file__).parent.rglob("*.py"))


def ensure(cache: Path) -> Path:
    if sys.platform != "linux":
        raise ClocheError("Cloche puts its own Python in the container, so it needs Linux; use compose.yaml elsewhere.")
    files = [Path(sys.executable), *_runner_sources()]
    key = [sys.version, *((file.name, (info := file.stat()).st_size, info.st_mtime_ns) for file in files)]
    return cached_folder(cache, "kit", key, _build)


def _build(folder: Path) -> None:
    specs = [importlib.util.find_spec(name) for name in ("cloche_runner", "tenacity")]
    paths = [str(Path(spec.origin).parents[1]) for spec in specs if spec and spec.origin]
    top = Path(cloche_runner.__file__).parents[1]
    sources = [source.relative_to(top) for source in _runner_sources() if source.stem != "__init__"]
    modules = [".".join(source.with_suffix("").parts) for source in sources]
    packer = Path(__file__).with_name("packer.py")
    done = subprocess.run(
        [sys.executable, "-IS", packer, folder, os.pathsep.join(paths), *modules],
        capture_output=True,
        text=True,
        cwd="/",
    )
    if done.returncode:
        raise ClocheError(f"Cannot pack this Python for the container: {done.stderr.strip()[-300:]}")
