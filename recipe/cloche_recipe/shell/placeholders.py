"""Turns a script's placeholders into variable references, so that values reach bash as data and never as text.

The scanner is built in three layers: `words` follows quoting, `heredocs` adds here-documents, and `grammar` adds
commands. On its way it tells `evaluation` where each placeholder stands.
"""

from cloche_recipe.shell.compilation import Compilation
from cloche_recipe.shell.grammar import CommandScanner
from cloche_runner.shared.plan import Script
from cloche_runner.shared.values import PLACEHOLDER


def compile_script(text: str, *, splits: bool = False) -> Script:
    """Rewrites each placeholder as a reference to a slot, which is a variable that the runner fills.

    It raises ClocheError for a placeholder that cannot be data where it stands. Bad syntax is left to bash.
    With `splits`, a placeholder that stands bare among a command's words gets a slot of its own, marked for the runner.
    """
    if not PLACEHOLDER.search(text):
        return Script(text=text, slots=[])
    compilation = Compilation(text, splits=splits)
    compiled = CommandScanner(text, compilation).script()
    return Script(text=compiled, slots=compilation.slots())
