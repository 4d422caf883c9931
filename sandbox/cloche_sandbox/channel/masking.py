"""Keeps secrets out of what is printed and stored."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote


class Masker:
    def __init__(self, secrets: Mapping[str, str], masks: Mapping[str, str] | None = None) -> None:
        """Each secret becomes its entry in `masks`; by default `***NAME***`, which a resumed run can put back."""
        self.secrets = {name: value.strip() for name, value in secrets.items() if value.strip()}
        self._masks = {
            os.fsencode(form): (masks[name] if masks else f"***{name}***").encode()
            for name, value in self.secrets.items()
            for form in (value, json.dumps(value)[1:-1], quote(os.fsencode(value), safe=""))
        }
        self._forms = sorted(self._masks, key=len, reverse=True)

    def data(self, data: bytes) -> bytes:
        present = [form for form in self._forms if form in data]
        return re.sub(b"|".join(map(re.escape, present)), lambda m: self._masks[m[0]], data) if present else data

    def text(self, text: str) -> str:
        return self.data(text.encode(errors="surrogatepass")).decode(errors="surrogatepass") if self._forms else text

    def value(self, value: Any) -> Any:
        """JSON data with each string in it masked."""
        if not self._forms:
            return value
        if isinstance(value, dict):
            return {self.text(key): self.value(member) for key, member in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        return self.text(value) if isinstance(value, str) else value

    def restore(self, text: str) -> str:
        for name, value in self.secrets.items():
            text = text.replace(f"***{name}***", value)
        return text

    def stream(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        held = b""
        for piece in pieces:
            ready, held = self.piece(held, piece)
            if ready:
                yield ready
        if held:
            yield self.data(held)

    def piece(self, held: bytes, data: bytes) -> tuple[bytes, bytes]:
        """For a stream: what can go out now, and the end that is held back because a secret may begin there."""
        if not self._forms:
            return data, b""
        data = held + data if held else data
        cut = len(data)
        for form in self._forms:
            start = max(len(data) - len(form) + 1, 0)
            while (start := data.find(form[:1], start, cut)) >= 0 and not form.startswith(data[start:]):
                start += 1
            cut = start if start >= 0 else cut
        if cut < len(data):  # a whole secret that spans the cut goes out now
            spans = (match.span() for match in re.finditer(b"|".join(map(re.escape, self._forms)), data))
            cut = next((end for start, end in spans if start < cut < end), cut)
        return self.data(data[:cut]), data[cut:]


def masker_of(facts: Mapping[str, Any], environ: Mapping[str, str]) -> Masker:
    """For a past run. Its record has only the names of its secrets, so this knows those that are still set."""
    return Masker({name: environ[name] for name in facts.get("masked", ()) if name in environ})
