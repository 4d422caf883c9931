"""The debug log, which `--debug` prints. A program that uses the API gets it from the `logging` logger named `cloche`.

Nothing that a recipe or a step wrote goes in it, and no variable's value, so it holds no secret.
"""

import sys

NAME = "cloche"


def debug(message: str, *arguments: object) -> None:
    """As `logging.debug`."""
    # Whoever listens has imported logging. Importing it for no one would add a twentieth to a short command's time.
    if "logging" in sys.modules:
        import logging

        logging.getLogger(NAME).debug(message, *arguments, stacklevel=2)
