"""The rule that tells whether an untracked file is a secret, from its path and content alone."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from enum import Enum, auto

from cloche_sandbox.core.paths import ancestors, suffix_of
from cloche_sandbox.workspace.hiding import content, names, plain
from cloche_sandbox.workspace.hiding.content import Evidence
from cloche_sandbox.workspace.hiding.names import Kind

SMALL = 256 << 10  # a larger file is not read
COLLECTION = 25  # this many ignored files of one type in a folder are data, not settings
_STAMP_WORDS = ("version", "revision", "commit", "sha", "hash", "checksum", "md", "digest", "stamp", "id", "head")
# Lists and reports that tools write, which may well name a test or a package for passwords.
_REPORT_WORDS = (
    "requirements",
    "constraints",
    "manifest",
    "sources",
    "tags",
    "coverage",
    "junit",
    "lcov",
    "checksums",
    "sums",
)
_PAPERS = (".zip", ".gz", ".tgz", ".tar", ".7z", ".pdf", ".xlsx", ".docx")  # what people keep keys and codes in


class Verdict(Enum):
    SHOWN = auto()
    SETTINGS = auto()  # or may be: hidden if git ignores it, unless it is one of a collection
    IF_IGNORED = auto()
    HIDDEN = auto()


def by_name(path: str) -> Verdict | None:
    """The verdict, if the name settles it and the file need not be read."""
    name = names.original(path.rpartition("/")[2])
    if names.is_well_known(name):
        return Verdict.HIDDEN
    if names.kind(name) is not Kind.BINARY or names.says_secret(name):
        return None
    return Verdict.SETTINGS if name.endswith(_PAPERS) and names.hints_at_secret(path) else Verdict.SHOWN


def by_content(path: str, data: bytes, *, is_ignored: bool) -> Verdict:
    """`data` is empty for a file that is not small."""
    name = names.original(path.rpartition("/")[2])
    kind = names.kind(name)
    if kind is Kind.OTHER and data.startswith((b"#!", b"\x7fELF")):
        kind = Kind.SOURCE
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):  # UTF-16, which PowerShell writes
        data = data[2:].replace(b"\0", b"")
    text = content.as_ascii(data.removeprefix(b"\xef\xbb\xbf"))
    evidence = Evidence.PASSWORD if content.is_keystore(data) else content.evidence(text, is_code=kind is Kind.SOURCE)
    if evidence is Evidence.TOKEN:
        return Verdict.HIDDEN
    if evidence is Evidence.PASSWORD:
        is_made_up = names.illustrates(path) or (kind is Kind.SOURCE and content.has_inner_tests(text))
        return Verdict.IF_IGNORED if is_made_up else Verdict.HIDDEN
    if not is_ignored or names.is_template(name) or names.is_harmless(name):
        return Verdict.SHOWN
    if kind is Kind.KEYSTORE:
        return Verdict.IF_IGNORED
    if kind is Kind.SOURCE:
        return _of_source(path, name, text, evidence)
    if evidence is Evidence.WEAK or names.says_secret(name):
        return Verdict.IF_IGNORED
    if name.endswith((".csv", ".tsv")) and not plain.is_plain_table(text):
        return Verdict.IF_IGNORED
    if name.startswith(".") and kind in (Kind.SETTINGS, Kind.OTHER):
        is_pin = kind is Kind.OTHER and "version" in names.words(name) and plain.is_plain_text(text)
        return Verdict.SHOWN if is_pin else Verdict.IF_IGNORED
    return Verdict.SHOWN if _is_plain(path, name, kind, text) else Verdict.SETTINGS


def _of_source(path: str, name: str, code: str, evidence: Evidence) -> Verdict:
    """Generated code is ignored too, so ignored source is let in unless it is a place for secrets or may hold one."""
    is_script = name.endswith((".sh", ".ps1", ".bat", ".cmd"))
    holds_settings = is_script or names.hints_at_settings(name) or names.hints_at_secret(path)
    if names.says_secret(name) or (holds_settings and evidence):
        return Verdict.IF_IGNORED
    if name.endswith(".sql") and not plain.is_plain_sql(code):
        return Verdict.IF_IGNORED
    if _is_stamp(name) or plain.is_generated(code):
        return Verdict.SHOWN
    is_plain = not evidence and plain.is_plain_source(code, has_bare_words=names.has_bare_words(name))
    return Verdict.SHOWN if is_plain else Verdict.SETTINGS


def _is_plain(path: str, name: str, kind: Kind, text: str) -> bool:
    """Whether a file that is not source looks like what builds and tests read: data, a stamp or harmless text."""
    if not text or text.startswith("-----BEGIN CERTIFICATE"):
        return True
    if names.is_among_data(path):
        if not plain.is_plain_data(text):
            return False
        if kind is Kind.SETTINGS:
            return not (names.hints_at_settings(name) or names.hints_at_secret(path))
        return not (names.hints_at_secret(path) and content.is_lone_key(text))
    if names.hints_at_secret(path):
        return name.endswith(".pub")
    if kind is Kind.SETTINGS:  # of these, only a JSON list is data
        return name.endswith(".json") and text.lstrip().startswith("[") and plain.is_plain_data(text)
    if kind is Kind.DATA:
        return plain.is_plain_data(text)
    if kind is Kind.PROSE:
        return plain.is_plain_text(text)
    in_dot_folder = "/." in f"/{path}".rpartition("/")[0]
    is_environment = content.is_environment(text) and not plain.is_signed(text)  # libtool's files have that form too
    if in_dot_folder or names.hints_at_settings(name) or is_environment:
        return False
    if _is_stamp(name) or not names.words(name).isdisjoint(_REPORT_WORDS):
        return True
    is_key = plain.is_lone_value(text) or plain.is_encoded(text) or content.is_lone_key(text)
    return not is_key and plain.is_plain_text(text)


def _is_stamp(name: str) -> bool:
    return not names.words(name).isdisjoint(_STAMP_WORDS)


def hidden_among(verdicts: dict[str, Verdict], ignored: Collection[str], bulk: Mapping[str, list[str]]) -> set[str]:
    """The files to hide. `ignored` has the files and the folders that git ignores; `bulk` was only sampled."""
    hidden = set()
    alike = defaultdict(list)
    for path, verdict in verdicts.items():
        if verdict is Verdict.HIDDEN or (verdict is Verdict.IF_IGNORED and path in ignored):
            hidden.add(path)
        elif verdict is Verdict.SETTINGS and path in ignored:
            folder = path.rpartition("/")[0]
            outermost = next((above for above in ancestors(path) if above in ignored), folder)
            alike[outermost, suffix_of(path)].append(path)
    for (folder, suffix), paths in alike.items():
        is_collection = len(paths) >= COLLECTION or (folder in ignored and _has_collection(bulk, folder, suffix))
        if folder in ignored and names.kind(f"a.{suffix}") in (Kind.SOURCE, Kind.PROSE):
            # Of compiled code or generated pages, only a few are ever in doubt, so the plain ones count too.
            siblings = [path for path in verdicts if path.startswith(f"{folder}/") and path.endswith(f".{suffix}")]
            is_collection = is_collection or len(siblings) >= COLLECTION
        is_data = is_collection and not _is_for_settings(folder, paths)
        hidden.update(path for path in paths if not is_data or names.hints_at_secret(path) or _is_named_settings(path))
    return hidden


def _has_collection(bulk: Mapping[str, list[str]], top: str, suffix: str) -> bool:
    """A sample may have only a few files of a collection, so this counts the names below its folder."""
    count = 0
    for folder, files in bulk.items():
        if f"{folder}/".startswith(f"{top}/"):
            count += "/".join([*files, ""]).count(f".{suffix}/")
            if count >= COLLECTION:
                return True
    return False


def _is_for_settings(folder: str, paths: list[str]) -> bool:
    """At the top of a project, only numbered files make a collection."""
    if folder:
        return names.hints_at_settings(folder)
    return sum(any(map(str.isdigit, path)) for path in paths) < COLLECTION


def _is_named_settings(path: str) -> bool:
    return names.hints_at_settings(path.rpartition("/")[2])
