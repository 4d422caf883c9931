"""Tracks the values of a script's variables, as far as its text shows them.

A value that cannot be known has a stand-in:

    ${?}        UNKNOWN: it may differ from one attempt to the next
    ${?1}       every attempt gets the same one; the number tells it from others
    ${?word1}   likewise, and it is one plain word
"""

import itertools
import re

from cloche_recipe.commands.parts import UNKNOWN, Word

VOLATILE_VARIABLES = ("RANDOM", "SRANDOM", "SECONDS", "BASHPID", "EPOCHSECONDS", "EPOCHREALTIME")

_MAX_VALUE = 2000
_VARIABLE = r"\$\{(\w+)\}"
_PLAIN_WORD = r"\w[\w./:=-]*"
_STAYS_ONE_WORD = r"(\$\{\?word\d+\}|[^\s$*?\[{])*"  # it has no blank, glob or expansion that could split


class Variables:
    """Holds what one attempt knows of each variable."""

    def __init__(self) -> None:
        self.values = dict.fromkeys(VOLATILE_VARIABLES, UNKNOWN)
        self._numbers = itertools.count()

    def assign(self, name: str, values: list[Word], *, attempts_differ: bool) -> None:
        """Sets a variable to its one value, or to a stand-in if it has none or several."""
        if len(values) == 1:
            self.values[name] = values[0].text
        elif values and all(re.fullmatch(_PLAIN_WORD, word.text) for word in values):  # as in `for x in a b`
            self.values[name] = self.new_plain_word()
        elif attempts_differ:
            self.values[name] = UNKNOWN
        else:
            self.values[name] = self.number_unknowns(UNKNOWN)

    def substitute(self, text: str) -> str:
        """Puts in the value of each variable that the script has set. The end of a very long text becomes UNKNOWN."""
        filled = re.sub(_VARIABLE, lambda variable: self.values.get(variable[1], variable[0]), text[:_MAX_VALUE])
        if len(filled) > _MAX_VALUE or len(text) > _MAX_VALUE:
            return filled[:_MAX_VALUE] + UNKNOWN
        return filled

    def number_unknowns(self, text: str) -> str:
        """Marks each unknown value in a text as one that every attempt gets alike."""
        return re.sub(re.escape(UNKNOWN), lambda _: f"${{?{next(self._numbers)}}}", text)

    def new_plain_word(self) -> str:
        """Returns a stand-in for one plain word that is unlike any other."""
        return f"${{?word{next(self._numbers)}}}"

    def forget_changes(self, before: dict[str, str]) -> None:
        """Makes UNKNOWN each value that was set since `before`, in a block that may not have run."""
        self.values = {name: value if before.get(name) == value else UNKNOWN for name, value in self.values.items()}


def stays_one_word(text: str) -> bool:
    """Tells whether bash leaves a value as one word, even without quotes."""
    return bool(re.fullmatch(_STAYS_ONE_WORD, text))
