"""Loads one recipe file. `extends` and sub-recipes are left to `tree`."""

from pathlib import Path

from cloche_recipe import yaml_text
from cloche_recipe.dialects import amplihack
from cloche_recipe.dialects.detection import guess
from cloche_recipe.model import Recipe
from cloche_runner.shared.errors import ClocheError


def load(path: Path, dialect: str | None = None) -> Recipe:
    """Loads the recipe in a file. With no `dialect`, it is guessed."""
    return loads(read(path), str(path), dialect)


def loads(data: bytes, source: str, dialect: str | None = None, *, called_from: str | None = None) -> Recipe:
    """Loads a recipe from a file's content, which errors call `source`.

    With no `dialect`, it is guessed. `called_from` is the dialect of the recipe that calls this one.
    """
    if len(data) > yaml_text.MAX_BYTES:
        raise _too_large(source, len(data))
    root = yaml_text.compose(data, source)
    dialect = dialect or guess(root, called_from)
    if dialect == "amplifier":
        from cloche_recipe.dialects import amplifier

        return amplifier.read_recipe(root, source)
    return amplihack.read_recipe(root, source)._replace(dialect_is_assumed=dialect is None)


def read(path: Path) -> bytes:
    """Returns the content of a recipe's file, and raises ClocheError if it cannot."""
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
