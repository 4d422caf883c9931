"""The check that a starting context can be sent to a runner."""

from cloche_recipe.context import StartingContext
from cloche_runner.shared.errors import ClocheError


def require_text(given: StartingContext) -> None:
    """Raises ClocheError for a value that is not UTF-8. A context is JSON, which cannot hold other bytes."""
    for key, text in given.text.items():
        try:
            f"{key}{text}".encode()
        except UnicodeEncodeError:
            source = f"${given.inferred[key]}" if key in given.inferred else f"The context value '{key}'"
            raise ClocheError(f"{source} is not UTF-8 text. Convert it with iconv, or pass it in a file.") from None
