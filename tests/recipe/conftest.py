from collections.abc import Callable
from pathlib import Path

import pytest

from cloche_recipe.places import Places


@pytest.fixture
def places(tmp_path: Path) -> Places:
    """A run in the repository `work`, with the home directory beside it."""
    work = tmp_path / "work"
    (work / ".git").mkdir(parents=True)
    return Places(work, work, {"HOME": str(tmp_path / "home")})


@pytest.fixture
def write(places: Places) -> Callable[..., Path]:
    """Writes a recipe named after its file, at a path from the repository."""

    def write(name: str, rest: str = "", steps: str = "[{id: a, command: ls}]") -> Path:
        path = (places.cwd / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"name: {path.stem}\nsteps: {steps}\n{rest}")
        return path

    return write
