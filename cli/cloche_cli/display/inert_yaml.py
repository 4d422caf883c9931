"""Writes YAML that every reader takes the same way, and that a terminal or a CI runner does not act on."""

import re

import yaml

_PLAIN_WORDS = r"[A-Za-z/][\w ./-]*"
# The first `#` of a pair, which could begin a CI runner's command, and the marks that reorder text.
_ACTIVE = "#(?=#)|[\u202a-\u202e\u2066-\u2069]"


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        """Has a value that occurs twice written out twice."""
        return True


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    """Quotes all but plain words: YAML 1.1 and 1.2 readers disagree on the rest, and quoting escapes controls."""
    style = None if re.fullmatch(_PLAIN_WORDS, text, re.ASCII) else '"'
    valid_text = text.encode(errors="replace").decode()
    return dumper.represent_scalar("tag:yaml.org,2002:str", valid_text, style=style)


_Dumper.add_representer(str, _represent_text)


def to_yaml(data: object) -> str:
    """Returns the data as one YAML document."""
    dumped = yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=-1)
    # These occur only within double quotes, where an escape means the same.
    return re.sub(_ACTIVE, lambda match: f"\\u{ord(match.group()):04x}", dumped)
