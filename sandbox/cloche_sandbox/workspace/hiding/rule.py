"""Tells whether an untracked file is a secret, from its path and content alone.

`by_name` and `by_content` give a verdict on one file. `hidden_among` turns a tree's verdicts into the files to hide.
"""

import codecs
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from enum import Enum, auto
from typing import NamedTuple

from cloche_sandbox.core.paths import ancestors, folder_of, name_of, suffix_of
from cloche_sandbox.workspace.hiding import content, names, plain
from cloche_sandbox.workspace.hiding.content import Evidence
from cloche_sandbox.workspace.hiding.names import Kind, name_set

MAX_READ_BYTES = 256 << 10  # a larger file is not read
COLLECTION = 25  # this many ignored files of one type in a folder are data, not settings
_STAMP_WORDS = name_set("version revision commit sha hash checksum md digest stamp id head")
# Lists and reports that tools write, which may well name a test or a package for passwords.
_REPORT_WORDS = name_set("requirements constraints manifest sources tags coverage junit lcov checksums sums")
# What people keep keys and recovery codes in.
_ARCHIVES_AND_DOCUMENTS = (".zip", ".gz", ".tgz", ".tar", ".7z", ".pdf", ".xlsx", ".docx")
_PROGRAM_STARTS = (b"#!", b"\x7fELF")


class Verdict(Enum):
    """Says what becomes of an untracked file."""

    SHOWN = auto()
    SETTINGS = auto()  # it may be settings, so it is hidden if git ignores it, unless it is one of a collection
    IF_IGNORED = auto()  # it is hidden if git ignores it
    HIDDEN = auto()


class _Group(NamedTuple):
    """Ignored files may make a collection if they have these in common."""

    folder: str  # the outermost ignored folder above them, or else their own
    suffix: str


def by_name(path: str) -> Verdict | None:
    """Gives the verdict if the name settles it, and None if the file has to be read."""
    name = names.original(name_of(path))
    if names.is_well_known(name):
        return Verdict.HIDDEN
    if names.kind(name) is not Kind.BINARY or names.says_secret(name):
        return None
    if name.endswith(_ARCHIVES_AND_DOCUMENTS) and names.hints_at_secret(path):
        return Verdict.SETTINGS
    return Verdict.SHOWN


def by_content(path: str, data: bytes, *, is_ignored: bool) -> Verdict:
    """Gives the verdict on a file that its name does not settle. `data` is empty if it is too large to read."""
    name = names.original(name_of(path))
    kind = names.kind(name)
    if kind is Kind.OTHER and data.startswith(_PROGRAM_STARTS):
        kind = Kind.SOURCE
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # which PowerShell writes
        data = data[len(codecs.BOM_UTF16) :].replace(b"\0", b"")
    text = content.as_ascii(data.removeprefix(codecs.BOM_UTF8))
    if content.is_keystore(data):
        evidence = Evidence.PASSWORD
    else:
        evidence = content.evidence(text, is_code=kind is Kind.SOURCE)

    if evidence is Evidence.TOKEN:
        return Verdict.HIDDEN
    if evidence is Evidence.PASSWORD:
        is_made_up = names.illustrates(path) or (kind is Kind.SOURCE and content.has_inner_tests(text))
        return Verdict.IF_IGNORED if is_made_up else Verdict.HIDDEN
    if not is_ignored or names.is_template(name) or names.is_harmless(name):
        return Verdict.SHOWN
    is_suspect = evidence is Evidence.WEAK
    if kind is Kind.SOURCE:
        return _of_ignored_source(path, name, text, is_suspect=is_suspect)
    if is_suspect or kind is Kind.KEYSTORE or names.says_secret(name):
        return Verdict.IF_IGNORED
    return _of_other_ignored(path, name, kind, text)


def _of_ignored_source(path: str, name: str, code: str, *, is_suspect: bool) -> Verdict:
    """Lets source in unless it is a place for secrets or may hold one, since generated code is ignored too."""
    is_script = name.endswith((".sh", ".ps1", ".bat", ".cmd"))
    holds_settings = is_script or names.hints_at_settings(name) or names.hints_at_secret(path)
    if names.says_secret(name) or (holds_settings and is_suspect):
        return Verdict.IF_IGNORED
    if name.endswith(".sql") and not plain.is_plain_sql(code):
        return Verdict.IF_IGNORED
    if _is_stamp(name) or plain.is_generated(code):
        return Verdict.SHOWN
    if is_suspect or not plain.is_plain_source(code, has_bare_words=names.has_bare_words(name)):
        return Verdict.SETTINGS
    return Verdict.SHOWN


def _of_other_ignored(path: str, name: str, kind: Kind, text: str) -> Verdict:
    """Judges an ignored file that is not source, and has no sign of a secret in it."""
    if name.endswith((".csv", ".tsv")) and not plain.is_plain_table(text):
        return Verdict.IF_IGNORED
    if name.startswith(".") and kind in (Kind.SETTINGS, Kind.OTHER):
        pins_version = kind is Kind.OTHER and "version" in names.words(name) and plain.is_plain_text(text)
        return Verdict.SHOWN if pins_version else Verdict.IF_IGNORED
    return Verdict.SHOWN if _is_plain(path, name, kind, text) else Verdict.SETTINGS


def _is_plain(path: str, name: str, kind: Kind, text: str) -> bool:
    """Tells whether a file looks like what builds and tests read: data, a stamp or harmless text."""
    if not text or text.startswith("-----BEGIN CERTIFICATE"):
        return True
    if names.is_among_data(path):
        return _is_plain_among_data(path, name, kind, text)
    if names.hints_at_secret(path):
        return name.endswith(".pub")
    if kind is Kind.SETTINGS:  # of these, only a JSON list is data
        return name.endswith(".json") and text.lstrip().startswith("[") and plain.is_plain_data(text)
    if kind is Kind.DATA:
        return plain.is_plain_data(text)
    if kind is Kind.PROSE:
        return plain.is_plain_text(text)
    return _is_plain_of_unknown_kind(path, name, text)


def _is_plain_among_data(path: str, name: str, kind: Kind, text: str) -> bool:
    if not plain.is_plain_data(text):
        return False
    if kind is Kind.SETTINGS:
        return not (names.hints_at_settings(name) or names.hints_at_secret(path))
    return not (names.hints_at_secret(path) and content.is_lone_key(text))


def _is_plain_of_unknown_kind(path: str, name: str, text: str) -> bool:
    is_in_dot_folder = "/." in f"/{folder_of(path)}"
    is_environment = content.is_environment(text) and not plain.is_signed(text)  # libtool's files have that form too
    if is_in_dot_folder or names.hints_at_settings(name) or is_environment:
        return False
    if _is_stamp(name) or names.has_word(name, _REPORT_WORDS):
        return True
    is_key = plain.is_lone_value(text) or plain.is_encoded(text) or content.is_lone_key(text)
    return not is_key and plain.is_plain_text(text)


def _is_stamp(name: str) -> bool:
    return names.has_word(name, _STAMP_WORDS)


def hidden_among(verdicts: dict[str, Verdict], ignored: Collection[str], bulk: Mapping[str, list[str]]) -> set[str]:
    """Chooses the files to hide. `ignored` has the files and the folders that git ignores; `bulk` was only sampled."""
    hidden = set()
    maybe_settings = defaultdict(list)
    for path, verdict in verdicts.items():
        if verdict is Verdict.HIDDEN or (verdict is Verdict.IF_IGNORED and path in ignored):
            hidden.add(path)
        elif verdict is Verdict.SETTINGS and path in ignored:
            maybe_settings[_group_of(path, ignored)].append(path)
    for group, paths in maybe_settings.items():
        is_collection = len(paths) >= COLLECTION
        if not is_collection and group.folder in ignored:
            is_collection = _is_collection_in_bulk(group, bulk) or _is_generated_collection(group, verdicts)
        if is_collection and not _is_for_settings(group.folder, paths):
            hidden.update(path for path in paths if _stands_out_from_data(path))
        else:
            hidden.update(paths)
    return hidden


def _group_of(path: str, ignored: Collection[str]) -> _Group:
    for folder in ancestors(path):
        if folder in ignored:
            return _Group(folder, suffix_of(path))
    return _Group(folder_of(path), suffix_of(path))


def _is_collection_in_bulk(group: _Group, bulk: Mapping[str, list[str]]) -> bool:
    """Counts the names below the group's folder, since a sample may have only a few files of a collection."""
    count = 0
    for folder, files in bulk.items():
        if f"{folder}/".startswith(f"{group.folder}/"):
            count += "/".join([*files, ""]).count(f".{group.suffix}/")  # one search, not one for each name
            if count >= COLLECTION:
                return True
    return False


def _is_generated_collection(group: _Group, judged: Iterable[str]) -> bool:
    """Counts the plain files too, since of compiled code or generated pages only a few are ever in doubt."""
    if names.kind(f"any.{group.suffix}") not in (Kind.SOURCE, Kind.PROSE):
        return False
    alike = [path for path in judged if path.startswith(f"{group.folder}/") and path.endswith(f".{group.suffix}")]
    return len(alike) >= COLLECTION


def _is_for_settings(folder: str, paths: list[str]) -> bool:
    """Tells whether many files are settings all the same. At the top of a project, only numbered files are data."""
    if folder:
        return names.hints_at_settings(folder)
    numbered = [path for path in paths if any(character.isdigit() for character in path)]
    return len(numbered) < COLLECTION


def _stands_out_from_data(path: str) -> bool:
    return names.hints_at_secret(path) or names.hints_at_settings(name_of(path))
