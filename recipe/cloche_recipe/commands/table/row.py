"""One row of the table: a command, the flags with which it is safe to repeat, and the files that it uses.

A flag that is not listed makes its command unsafe, so abbreviations and new flags need no entry. In `flags`:

    -s          takes no value              -X=GET|HEAD   takes a value that matches this pattern
    -H=         takes any value             -o>           names a file that it writes anew
    --arg+      takes two values            -r<           names a file that it reads
    --color?    may have `=value` joined    -d/           names a folder that it updates
    -NUM        a number, as in `-5`        -i@           takes a URL
    *           any word is safe

State that a tool keeps for itself goes by a name in `reads`, such as `images`, and what changes it updates `.`.
So a script that looks at such state and then changes it runs once.
"""

from typing import NamedTuple


class Known(NamedTuple):
    flags: str = ""
    operands: str = "text"  # what the other words are; `command_operands` and `command_rules` say what each kind means
    reaches: str = ""  # `url`, `remote`, a preset of hosts, or `other`; empty for a local command
    needs: str = ""  # safe only with one of these flags
    pattern: str = ".*"  # safe only if its operands match
    never: str = ""  # why no flags make it safe
    reads: str = ""  # the paths that it reads without being told to
    updates: str = ""  # a path that it updates, unless a flag names a folder
    one_way: bool = False  # once it has succeeded, a second run fails or reports something else
    collides: bool = False  # it fails on what an earlier run left, even one that did not succeed
    unless: str = ""  # the flags with which it neither is one-way nor collides


def each(names: str, known: Known, below: str = "") -> dict[str, Known]:
    """The same row for several commands. Commas part the names if there are any, and otherwise spaces do."""
    return {f"{below} {name.strip()}".strip(): known for name in names.split("," if "," in names else None)}


HEADER = "(?i)(?!.*method)(?!@).*"  # any but those that ask a server to take a GET for another method
