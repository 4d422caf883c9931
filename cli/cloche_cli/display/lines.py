"""Cuts a stream of bytes into lines."""

import codecs

MAX_LINE = 65_536


class Lines:
    """Sanitising needs whole lines, since a CI runner's command could span two reads."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._partial = ""

    def feed(self, data: bytes) -> list[str]:
        """The lines that this completes. A very long one is given in parts."""
        *lines, self._partial = (self._partial + self._decoder.decode(data)).split("\n")
        if len(self._partial) > MAX_LINE:
            lines += self.rest()
        return lines

    def rest(self) -> list[str]:
        """The last line, if it had no end."""
        partial = self._partial
        self._partial = ""
        return [partial] if partial else []
