"""Names the usual mistakes in a YAML file, since the parser says only what it expected to find."""

import re

import yaml

# They look like a space, or like nothing, and come in with text that is copied from a page.
ODD_SPACE = "[\u00a0\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff]"
ODD_SPACE_ADVICE = "a no-break or other special space stands where YAML needs a plain one; type it again"

_KEY = r"^ *(?:- +)*[\w.-]+"  # a key at the start of a line, after any indent and dashes
_QUOTE_IT = "put the whole value in single quotes, or write it on the lines below a |"
# Each row has a pattern for a line, and the advice that says what it finds. The first that fits is the cause.
_ADVICE_BY_LINE = (
    (r"^ *(?:```|~~~)", "this is a Markdown code fence; remove it, and any text outside the fence"),
    (r"^(?:<{7}|={7}|>{7})(?: |$)", "this is a marker of a merge conflict; finish the merge"),
    (r"^\s*(?://|/\*)", "neither YAML nor JSON has this kind of comment; remove it, or use # in YAML"),
    (r"^ *\t|^ *-\t", "the line is indented with a tab; use spaces"),
    (rf"(?:^ *-?|{_KEY}:){ODD_SPACE}", ODD_SPACE_ADVICE),
    (rf"{_KEY}: +[\u2018\u201c]", "curly quotes do not quote; use straight ones"),
    (rf"{_KEY}: +\{{\{{", f"a value that starts with {{{{ is read as a mapping; {_QUOTE_IT}"),
    (rf"{_KEY}: +\[\[? .* \]\]? *[&|;]", f"a value that starts with [ is read as a list; {_QUOTE_IT}"),
    (rf"{_KEY}: +[@`%]", f"a value cannot start with @, ` or %; {_QUOTE_IT}"),
    (rf"{_KEY}: +\*(?![\w-]+ *$)", f"a value that starts with * is read as an alias; {_QUOTE_IT}"),
    (rf"""{_KEY}: +"(?:[^"\\]|\\.)*" *[^\s#,\]}}]""", f"text follows the closing quote; {_QUOTE_IT}"),
    (
        rf"{_KEY}: +'(?:[^']|'')*+' *[^\s#,\]}}]",
        "text follows the closing quote; write a quote inside single quotes twice, or put the value below a |",
    ),
    (rf"""{_KEY}: +[^\s"'\[{{#](?:(?! #).)*?:(?: |$)""", f"the value holds ': ', which starts a mapping; {_QUOTE_IT}"),
    (rf"{_KEY}:[^\s/:]", "a colon needs a space after it"),
    (rf"{_KEY}\uff1a", "this is a full-width colon; use a plain one"),
    (rf"{_KEY} *= *\S", "write key: value, with a colon and not ="),
    (r"^ *-[\w.-]+: ", "a dash needs a space after it"),
)
# The parser's words, where they alone identify the mistake.
_ADVICE_BY_PROBLEM = {
    "found unknown escape character": f"a backslash in double quotes starts an escape; {_QUOTE_IT}",
    "did not find expected hexdecimal number": f"a backslash in double quotes starts an escape; {_QUOTE_IT}",
    "found invalid Unicode character escape code": (
        "this escape is not a whole character; write the character itself, or \\U and its eight digits"
    ),
}
_INDENT_PROBLEMS = ("mapping values are not", "did not find expected key", "did not find expected '-'")
_MAX_LINE = 2000


def explain(error: yaml.YAMLError, text: str) -> str:
    """Words a parser's error as `LINE: invalid YAML…`, with its likely cause."""
    if isinstance(error, yaml.reader.ReaderError):
        line = text.encode().count(b"\n", 0, error.position) + 1
        return f"{line}: invalid YAML: {error.reason}; remove the character, or escape it inside double quotes"
    assert isinstance(error, yaml.MarkedYAMLError) and error.problem_mark
    stopped = error.problem_mark  # marks count lines and columns from 0
    began = error.context_mark  # the start of what the parser was reading
    heading = f"{stopped.line + 1}: invalid YAML at column {stopped.column + 1}"
    if error.problem in _ADVICE_BY_PROBLEM:
        return f"{heading}: {_ADVICE_BY_PROBLEM[error.problem]}"
    if began and error.context == "while scanning a quoted scalar":
        return f"{began.line + 1}: invalid YAML: the quote at column {began.column + 1} is never closed"
    lines = re.split(r"\r\n|\r|\n", text)
    for index in _suspect_lines(lines, stopped.line, began.line if began else None):
        advice = _advice_for(lines[index])
        if advice and index == stopped.line:
            return f"{heading}: {advice}"
        if advice:
            return f"{index + 1}: invalid YAML: {advice}"
    if error.problem and error.problem.startswith(_INDENT_PROBLEMS):
        return f"{heading}: the line is not indented like the keys or items that it belongs with, or a key lacks its :"
    context = f" ({error.context} that starts on line {began.line + 1})" if began else ""
    return f"{heading}: {error.problem}{context}; check indents and quotes"


def _suspect_lines(lines: list[str], stopped: int, began: int | None) -> list[int]:
    """Lists the indexes of the lines that may hold the mistake, likeliest first."""
    fences = (index for index, line in enumerate(lines) if line.startswith("```"))
    first_fence = next(fences, None)
    # The parser often stops one line after the mistake.
    earlier = (index for index in reversed(range(min(stopped, len(lines)))) if lines[index].strip())
    previous = next(earlier, None)
    return [index for index in (first_fence, stopped, previous, began) if index is not None and index < len(lines)]


def _advice_for(line: str) -> str | None:
    for pattern, advice in _ADVICE_BY_LINE:
        if re.search(pattern, line[:_MAX_LINE]):
            return advice
    return None
