"""Defines one row of the table: a command, the flags with which it is safe to repeat, and the files that it uses.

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

from typing import Literal, NamedTuple

# The marks that may follow a flag, and the two special entries.
NO_VALUE = ""
OPTIONAL_VALUE = "?"
TWO_VALUES = "+"
WRITES_FILE = ">"
READS_FILE = "<"
UPDATES_FOLDER = "/"
URL = "@"
NUMBER_FLAG = "-NUM"
ANY_WORD = "*"

# An HTTP header, but not one from `@file`, nor one that asks a server to take a GET for another method.
HEADER = "(?i)(?!.*method)(?!@).*"

# What a command does with its operands. `file_uses`, `operands` and `attempt` act on these.
Kind = Literal[
    "text",  # nothing that matters here
    "format",  # prints them, by printf's format
    # It reads files.
    "files",  # reads each
    "folders",  # reads each, and all that is below
    "filter",  # reads each but the first, which is its program
    "sums",  # reads each, or with `--check` any file at all
    "revisions",  # looks them up in git's references
    "chart",  # reads each that is not a URL
    # It writes files.
    "create",  # makes each one that is missing
    "target",  # updates the last
    "copy",
    "move",
    "remove",
    "compress",
    "clone",  # makes the folder that the second names, or else one named after the first
    # It runs something else.
    "subcommand",  # the first leads to another row
    "command",  # runs them
    "wrapper",  # runs them, after any settings and numbers
    "script",  # runs their text as a script
    # It changes the shell's state, or depends on more than its words.
    "variables",  # sets or unsets each
    "jump",  # leaves the script or a loop
    "clock",  # reads the time
    "handshake",  # sends its input to a server
    "endpoint",  # calls GitHub's API
    # It has rules of its own.
    "awk",
    "cd",
    "chmod",
    "curl",
    "git diff",
    "gpg",
    "grep",
    "sed",
    "tee",
    "test",
    "wget",
]
# After the first operand of these, a word that starts with a dash is not the command's own option.
KINDS_WITH_OPTIONS_FIRST: tuple[Kind, ...] = ("subcommand", "command", "wrapper", "script", "format")


class Row(NamedTuple):
    """Says when one command is safe to repeat, and what it touches."""

    flags: str = ""
    kind: Kind = "text"
    reaches: str = ""  # `url`, `remote`, a preset of hosts, or `other`; empty for a local command
    requires: str = ""  # safe only with one of these flags
    pattern: str = ".*"  # safe only if its operands, joined by spaces, match
    never: str = ""  # why no flags make it safe
    reads: str = ""  # the paths that it reads without being told to
    updates: str = ""  # a path that it updates, unless a flag names a folder
    one_way: bool = False  # once it has succeeded, a second run fails or reports something else
    collides: bool = False  # it fails on what an earlier run left, even one that did not succeed
    unless: str = ""  # the flags with which it neither is one-way nor collides


def each(names: str, row: Row, *, under: str = "") -> dict[str, Row]:
    """Gives several commands the same row, or several subcommands of the command `under`.

    Commas part the names if there are any, and otherwise spaces do.
    """
    separator = "," if "," in names else None
    return {f"{under} {name.strip()}".strip(): row for name in names.split(separator)}
