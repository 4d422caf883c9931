"""Loads one recipe file. `extends` and sub-recipes are left to `tree`."""

from pathlib import Path

from cloche_recipe import amplifier, amplihack, yaml_text
from cloche_recipe.model import Recipe
from cloche_runner.errors import ClocheError


def load(path: Path, dialect: str | None = None) -> Recipe:
    return loads(read(path), str(path), dialect)


def loads(data: bytes, source: str, dialect: str | None = None, *, called_from: str = "amplihack") -> Recipe:
    """With no `dialect`, it is guessed."""
    if len(data) > yaml_text.MAX_BYTES:
        raise _too_large(source, len(data))
    root = yaml_text.compose(data, source)
    is_amplifier = (
        dialect == "amplifier" if dialect else amplifier.recognises(root, presumed=called_from == "amplifier")
    )
    return amplifier.read_recipe(root, source) if is_amplifier else amplihack.read_recipe(root, source)


def read(path: Path) -> bytes:
    try:
        return yaml_text.read(path)
    except yaml_text.TooLarge as error:
        raise _too_large(str(path), error.size) from None
    except (FileNotFoundError, ValueError):  # ValueError: a NUL in the name
        raise ClocheError(f"Recipe file not found: {path}") from None
    except OSError as error:
        raise ClocheError(f"Recipe file not found: {path} ({error.strerror})") from None


def _too_large(source: str, size: int) -> ClocheError:
    limit = f"Maximum allowed: {yaml_text.MAX_BYTES} bytes"
    return ClocheError(f"{source}: Recipe file too large ({size} bytes). {limit}; split it into sub-recipes")
