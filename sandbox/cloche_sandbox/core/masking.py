"""Keeps secrets out of what is shown. It is one-way: nothing here turns a mask back into a secret."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar, cast
from urllib.parse import quote

from cloche_policy.secrets import MIN_LENGTH, MIN_PART_LENGTH, parts_of
from cloche_policy.tokens import tokens_in
from cloche_runner.shared.text import encode
from cloche_runner.shared.values import from_text, to_json

_Data = TypeVar("_Data")
_PLAIN_WORD = r"[\w./+=-]+"


def spellings(value: str) -> dict[str, bytes]:
    """Gives the forms in which a secret and its parts are looked for, by label. The first is the value itself."""
    value = value.strip()
    if not value:
        return {}
    forms = {}
    for number, text in enumerate([value, *parts_of(value)]):
        forms[f"{number}.plain"] = text
        forms[f"{number}.json"] = json.dumps(text)[1:-1]  # less the quotes
        forms[f"{number}.utf8-json"] = json.dumps(text, ensure_ascii=False)[1:-1]
        forms[f"{number}.url"] = quote(encode(text), safe="")
        forms[f"{number}.traced"] = text.replace("'", "'\\''")  # as `set -x` prints it
    data = from_text(value)
    if isinstance(data, dict | list):
        forms["compact"] = to_json(data)  # as a placeholder gives it
    elif isinstance(data, int | float) and len(json.dumps(data)) >= MIN_LENGTH:
        forms["number"] = json.dumps(data)  # as the final context gives it: without zeros in front
    return {label: encode(form) for label, form in forms.items()}


class Replacer:
    """Swaps byte strings for others, in whole data or in a stream. Where two start at one place, the longer wins."""

    def __init__(self, replacements: Mapping[bytes, bytes]) -> None:
        self._replacements = replacements
        self._wanted = sorted(replacements, key=len, reverse=True)

    def data(self, data: bytes) -> bytes:
        """Makes the replacements in data that is whole."""
        present = [wanted for wanted in self._wanted if wanted in data]
        if not present:
            return data
        return re.sub(_any_of(present), lambda match: self._replacements[match.group()], data)

    def text(self, text: str) -> str:
        """Makes the replacements in a text."""
        if not self._wanted:
            return text
        return self.data(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def stream(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """Makes the replacements in data that comes in pieces, wherever it was split."""
        held = b""
        for piece in pieces:
            ready, held = self.piece(held, piece)
            if ready:
                yield ready
        if held:
            yield self.data(held)

    def piece(self, held: bytes, data: bytes) -> tuple[bytes, bytes]:
        """Takes a stream's next piece, after what was `held` back from the one before.

        Returns what can go out now, and the end that is held back because a match may begin there.
        """
        if not self._wanted:
            return data, b""
        if held:
            data = held + data
        cut = len(data)
        for wanted in self._wanted:
            cut = _start_of_unfinished(wanted, data, before=cut)
        if cut < len(data):
            cut = self._past_match_at(cut, data)
        return self.data(data[:cut]), data[cut:]

    def _past_match_at(self, cut: int, data: bytes) -> int:
        """Moves the cut to the end of a whole match that spans it, so that the match goes out now."""
        for match in re.finditer(_any_of(self._wanted), data):
            if match.start() < cut < match.end():
                return match.end()
        return cut


def _any_of(alternatives: list[bytes]) -> bytes:
    return b"|".join(map(re.escape, alternatives))


def _start_of_unfinished(wanted: bytes, data: bytes, *, before: int) -> int:
    """Finds the first place from which the rest of `data` is a start of `wanted`. With none, it gives `before`."""
    first_byte = wanted[:1]
    start = data.find(first_byte, max(len(data) - len(wanted) + 1, 0), before)
    while start != -1:
        if wanted.startswith(data[start:]):
            return start
        start = data.find(first_byte, start + 1, before)
    return before


class Masker(Replacer):
    """Shows each secret as its entry in `masks`; by default, as `***NAME***`."""

    def __init__(self, secrets: Mapping[str, str], masks: Mapping[str, str] | None = None) -> None:
        replacements = {}
        for name, value in secrets.items():
            for form in spellings(value).values():
                replacements[form] = encode(masks[name] if masks else f"***{name}***")
        super().__init__(replacements)

    def value(self, value: _Data) -> _Data:
        """Masks each string in JSON data. Its shape stays, but a number that is a secret becomes its mask."""
        if not self._wanted:
            return value
        return cast(_Data, self._masked(value))

    def _masked(self, value: object) -> object:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {self.text(key): self._masked(member) for key, member in value.items()}
        if isinstance(value, list | tuple):
            return [self._masked(item) for item in value]
        if isinstance(value, int | float) and encode(json.dumps(value)) in self._replacements:
            return self.text(json.dumps(value))
        return value


def without_tokens(data: bytes) -> bytes:
    """Masks whatever looks like a token, in text that holds a secret whose value is no longer known.

    Only plain words go, so no code can hide behind a mask.
    """
    words = [word for token in tokens_in(os.fsdecode(data)) for word in token.split()]
    plain = [word for word in words if len(word) >= MIN_PART_LENGTH and re.fullmatch(_PLAIN_WORD, word)]
    return Replacer({os.fsencode(word): b"***" for word in plain}).data(data)
