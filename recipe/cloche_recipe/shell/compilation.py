"""Holds the state that the scanner of a script shares with the scanners of its backticks and heredoc bodies."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from cloche_recipe.shell.evaluation import Evaluation
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.plan import Slot
from cloche_runner.shared.values import slot_name

MAX_NESTING = 64


class Compilation:
    """Numbers a script's slots, one for each distinct template, and bounds the depth of its scanners."""

    def __init__(self, text: str, *, splits: bool) -> None:
        self.splits = splits  # whether the dialect splits a bare placeholder into words
        self.evaluation = Evaluation()
        self.subshells: set[tuple[str, int]] = set()  # the text and offset of each `((` that is not arithmetic
        self.fresh_delimiter = _delimiter_not_in(text)
        self._slot_numbers: dict[tuple[str, bool], int] = {}  # by template, and whether it splits
        self._depth = 0

    def reference(self, template: str, *, splits: bool = False) -> str:
        """Returns the `${VARIABLE}` through which the script reads a template's value."""
        number = self._slot_numbers.setdefault((template, splits), len(self._slot_numbers))
        return "${" + slot_name(number) + "}"

    def slots(self) -> list[Slot]:
        """Lists the slots of a script that has been scanned, or raises ClocheError for one that cannot be data."""
        integers = self.evaluation.finish()
        slots = []
        for template, splits in self._slot_numbers:
            slot = Slot(template=template, integer=template in integers)
            if splits:
                slot["splits"] = True
            slots.append(slot)
        return slots

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Counts one level of quotes, substitutions or subshells for as long as it is open."""
        if self._depth >= MAX_NESTING:
            raise ClocheError("the script's quotes and substitutions are nested too deeply; move some into variables")
        self._depth += 1
        yield
        self._depth -= 1


def _delimiter_not_in(text: str) -> str:
    most_underscores: str = max(re.findall("CLOCHE_END(_*)", text), default="")
    return f"CLOCHE_END{most_underscores}_"
