"""Keeps secrets out of what is shown. It is one-way: nothing here turns a mask back into a secret."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

from cloche_policy.secrets import MIN_LENGTH, MIN_PART_LENGTH, parts_of
from cloche_policy.tokens import tokens_in
from cloche_runner.shared.text import encode
from cloche_runner.shared.values import from_text, to_json


def spellings(value: str) -> dict[str, bytes]:
    """The forms in which a secret and its parts are looked for, each under a label. The first is the value itself."""
    value = value.strip()
    if not value:
        return {}
    forms = {}
    for number, text in enumerate([value, *parts_of(value)]):
        forms[f"{number}.plain"] = text
        forms[f"{number}.json"] = json.dumps(text)[1:-1]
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
        present = [wanted for wanted in self._wanted if wanted in data]
        if not present:
            return data
        return re.sub(b"|".join(map(re.escape, present)), lambda match: self._replacements[match[0]], data)

    def text(self, text: str) -> str:
        if not self._wanted:
            return text
        return self.data(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def stream(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        held = b""
        for piece in pieces:
            ready, held = self.piece(held, piece)
            if ready:
                yield ready
        if held:
            yield self.data(held)

    def piece(self, held: bytes, data: bytes) -> tuple[bytes, bytes]:
        """For a stream: what can go out now, and the end that is held back because a match may begin there."""
        if not self._wanted:
            return data, b""
        data = held + data if held else data
        cut = len(data)
        for wanted in self._wanted:
            start = max(len(data) - len(wanted) + 1, 0)
            while (start := data.find(wanted[:1], start, cut)) >= 0 and not wanted.startswith(data[start:]):
                start += 1
            cut = start if start >= 0 else cut
        if cut < len(data):  # a whole match that spans the cut goes out now
            spans = (match.span() for match in re.finditer(b"|".join(map(re.escape, self._wanted)), data))
            cut = next((end for start, end in spans if start < cut < end), cut)
        return self.data(data[:cut]), data[cut:]


class Masker(Replacer):
    """Shows each secret as its entry in `masks`; by default, as `***NAME***`."""

    def __init__(self, secrets: Mapping[str, str], masks: Mapping[str, str] | None = None) -> None:
        super().__init__(
            {
                form: encode(masks[name] if masks else f"***{name}***")
                for name, value in secrets.items()
                for form in spellings(value).values()
            }
        )

    def value(self, value: Any) -> Any:
        """JSON data with each string in it masked. A number that is a secret becomes its mask."""
        if not self._wanted:
            return value
        if isinstance(value, dict):
            return {self.text(key): self.value(member) for key, member in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        if isinstance(value, int | float) and encode(json.dumps(value)) in self._replacements:
            return self.text(json.dumps(value))
        return self.text(value) if isinstance(value, str) else value


def without_tokens(data: bytes) -> bytes:
    """For text that holds a secret whose value is no longer known. Only plain words go, so no code can hide."""
    words = [word for token in tokens_in(os.fsdecode(data)) for word in token.split()]
    plain = [word for word in words if len(word) >= MIN_PART_LENGTH and re.fullmatch(r"[\w./+=-]+", word)]
    return Replacer(dict.fromkeys(map(os.fsencode, plain), b"***")).data(data)
