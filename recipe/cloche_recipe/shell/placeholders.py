"""Turns a script's placeholders into variable references, so that values reach bash as data and never as text."""

from cloche_recipe.shell.grammar import CommandScanner
from cloche_recipe.shell.slots import Slots
from cloche_recipe.shell.words import Compilation
from cloche_runner.shared.plan import Script
from cloche_runner.shared.values import PLACEHOLDER


def compile_script(text: str, *, splits: bool = False) -> Script:
    """Raises ClocheError for a placeholder that cannot be data where it stands. Bad syntax is left to bash.

    With `splits`, a placeholder that stands bare among a command's words gets a slot of its own, marked for the runner.
    """
    if not PLACEHOLDER.search(text):
        return {"text": text, "slots": []}
    slots = Slots()
    compiled = CommandScanner(text, Compilation(text, slots, splits=splits)).script()
    return {"text": compiled, "slots": slots.finish()}
