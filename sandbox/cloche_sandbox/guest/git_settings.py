"""The user's git, inside: every setting that shapes what is stored, and none that holds a secret or runs a program."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cloche_policy import folders
from cloche_sandbox.core import git
from cloche_sandbox.core.git import QUICK_SECONDS, Git, GitError
from cloche_sandbox.core.repository import Repository, read_small, repository_at
from cloche_sandbox.workspace.areas import PROGRAMS, RESULTS, Area, holder
from cloche_sandbox.workspace.hiding.scanning import Scan

INSIDE = f"{PROGRAMS}/.git-settings"
PACKETS = "git-packets"  # among the run's results: what its git said to remotes
_SHAPING = re.compile(
    r"""core\.(autocrlf|eol|safecrlf|checkroundtripencoding|filemode|symlinks|ignorecase|whitespace|comment(char|string))
    | (user|author|committer)\.(name|email) | user\.useconfigonly | i18n\.\w+ | commit\.cleanup | format\.signoff
    | init\.default(branch|objectformat|refformat) | checkout\.defaultremote | worktree\.guessremote
    | merge\.(ff|conflictstyle|renames|renamelimit|directoryrenames|renormalize|autostash|log|branchdesc)
    | pull\.(rebase|ff|twohead) | rebase\.(autostash|autosquash|updaterefs|forkpoint|backend)
    | rerere\.(enabled|autoupdate)
    | push\.(default|autosetupremote|followtags) | fetch\.(prune|prunetags) | branch\.autosetup(merge|rebase)
    | apply\.(whitespace|ignorewhitespace) | am\.(keepcr|threeway) | diff\.(algorithm|renames) | add\.ignoreerrors
    | status\.showuntrackedfiles | clean\.requireforce | submodule\.recurse | lfs\.fetch(include|exclude)""",
    re.VERBOSE,
)
_SIGNING = ("commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated", "push.gpgsign")
# Each with its name in git's own folder of settings, which is read where the key is not set.
_LISTS = {"core.excludesfile": "ignore", "core.attributesfile": "attributes"}
_FROM_VARIABLES = {
    f"GIT_{role}_{part}".upper(): f"{role}.{part}" for role in ("author", "committer") for part in ("name", "email")
}
# What a checkout's own config has if it needs more than the shared settings.
_CLUES = r"(?i)gpgsign|forcesign|include|excludesfile|attributesfile"


class Setting(NamedTuple):
    key: str
    value: str
    is_users: bool  # from the user's or the machine's config, and not the checkout's, which may be a stranger's
    file: str


class GitInside(NamedTuple):
    config: str  # the text of ~/.gitconfig
    files: dict[str, str]  # to write in the container, by path
    rewritten: dict[str, bytes]  # each repository's config that must go in changed, by path
    warnings: list[str]
    variables: dict[str, str]  # for steps


def _read(repository: Repository | None) -> list[Setting]:
    """In git's order, so that the last of a key is the one that counts. Nothing, if git cannot read them."""
    try:
        printed = git.run(repository, "config", "-z", "--list", "--show-scope", "--show-origin", timeout=QUICK_SECONDS)
    except GitError:
        return []
    fields, settings = os.fsdecode(printed).split("\0"), []
    for scope, origin, item in zip(fields[::3], fields[1::3], fields[2::3], strict=False):
        key, has_value, value = item.partition("\n")
        if scope != "command":
            is_users = scope in ("system", "global")
            settings.append(Setting(key, value if has_value else "true", is_users, origin.removeprefix("file:")))
    return settings


def _as_config(values: Mapping[str, str]) -> str:
    lines = []
    for key, value in values.items():
        section, _, rest = key.partition(".")
        subsection, _, name = rest.rpartition(".")
        heading = f"{section} {_quoted(subsection)}" if subsection else section
        lines.append(f"[{heading}]\n\t{name} = {_quoted(value)}\n")
    return "".join(lines)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _lfs(values: Mapping[str, str]) -> dict[str, str]:
    """Our own spelling of the filter, whatever program the user's names. Without git-lfs, a commit then fails."""
    commands = [
        values[key] for key in ("filter.lfs.process", "filter.lfs.smudge", "filter.lfs.clean") if values.get(key)
    ]
    if not commands:
        return {}
    skip = " --skip" if "--skip" in commands[0] else ""
    return {
        "filter.lfs.clean": "git-lfs clean -- %f",
        "filter.lfs.smudge": f"git-lfs smudge{skip} -- %f",
        "filter.lfs.process": f"git-lfs filter-process{skip}",
        "filter.lfs.required": "true",
    }


class _Builder:
    def __init__(self, areas: Sequence[Area], environ: Mapping[str, str]) -> None:
        self.areas, self.environ = list(areas), environ
        self.files: dict[str, str] = {}
        self.warnings: list[str] = []
        self.may_sign = False

    def wanted(self, settings: Sequence[Setting]) -> dict[str, str]:
        """The values that git inside must see, where git outside sees these settings."""
        last = {setting.key: setting for setting in settings}
        values = {key: setting.value for key, setting in last.items()}
        self.may_sign |= "commit.gpgsign" in values
        wanted = {key: value for key, value in values.items() if _SHAPING.fullmatch(key)}
        # The usual way to keep one's own side of a merge, and the one driver that is no program of the user's.
        wanted |= {
            key: value for key, value in values.items() if re.fullmatch(r"merge\..*\.driver", key) and value == "true"
        }
        wanted |= {key: "false" for key in _SIGNING if key in values} | _lfs(values)
        wanted |= {key: self.environ[name] for name, key in _FROM_VARIABLES.items() if self.environ.get(name)}
        if self.environ.get("EMAIL"):
            wanted.setdefault("user.email", self.environ["EMAIL"])
        for key, name in _LISTS.items():
            usual = Path(self.environ.get("XDG_CONFIG_HOME") or folders.home(self.environ) / ".config", "git", name)
            if path := self._list(last.get(key) or Setting(key, str(usual), True, "")):
                wanted[key] = path
        return wanted

    def _list(self, setting: Setting) -> str:
        """Where git inside finds a list of ignores or attributes, if it has to be told."""
        path = re.sub("^~(?=/)", lambda _: str(folders.home(self.environ)), setting.value)
        if not path.startswith("/") or path == os.devnull:
            return path
        real = os.path.realpath(path)
        # A checkout must not get to read any file of the user's by naming it.
        if (
            not setting.is_users
            and not holder(real, self.areas)
            and not re.search("(?i)ignore|exclude|attributes", os.path.basename(real))
        ):
            self.warnings.append(
                f"Warning: git in the sandbox does not get {path}, which the repository's {setting.key} names. "
                "If it is yours, name it in your global git config, or give it a name with 'ignore' or 'attributes'."
            )
            return ""
        if holder(real, self.areas) and not setting.is_users:
            return real
        if not (text := read_small(Path(real))):
            return ""
        inside = next((known for known, same in self.files.items() if same == text), f"{INSIDE}/list-{len(self.files)}")
        self.files[inside] = text
        return inside

    def overrides(self, settings: Sequence[Setting], shared: Mapping[str, str]) -> dict[str, str]:
        """What one repository needs beyond the shared config and those of its own files that go in."""
        own = (each for each in settings if not each.is_users and holder(os.path.realpath(each.file), self.areas))
        seen = {**shared, **{setting.key: setting.value for setting in own}}
        return {key: value for key, value in self.wanted(settings).items() if seen.get(key) != value}

    def warn_of_filters(self, settings: Sequence[Setting], repository: Repository | None) -> None:
        names = {
            each.key[7:].rpartition(".")[0] for each in settings if each.is_users and each.key.startswith("filter.")
        }
        if not repository or not (names := names - {"lfs"}):
            return
        lists = [
            read_small(Path(repository.top, ".gitattributes")),
            read_small(Path(repository.common_dir, "info/attributes")),
        ]
        for name in sorted(
            names.intersection(re.findall(r"\sfilter=(\S+)", "\n".join([*lists, *self.files.values()])))
        ):
            self.warnings.append(
                f"Warning: your git filter '{name}' does not run in the sandbox, so a step's commits store those "
                "files unfiltered. To run it, set it in the repository's config and add its program with --tool."
            )


def _repositories(areas: Sequence[Area], scans: Sequence[Scan]) -> Iterator[Repository]:
    for area, scan in zip(areas, scans, strict=True):
        if area.role == "workspace":
            yield from filter(None, (repository_at(Path(area.path, top)) for top in scan.checkouts))


def _may_differ(repository: Repository, settings: Sequence[Setting]) -> bool:
    """Whether a nested checkout is worth a call of git, since it may need other settings than the shared ones."""
    if any(each.is_users and each.key.startswith("includeif.") for each in settings):
        return True
    return bool(re.search(_CLUES, read_small(Path(repository.common_dir, "config"))))


def _shares_objects(repository: Repository) -> bool:
    """Whether an object file has a second name, as it has in a local clone and in that clone's source."""
    with suppress(OSError):
        for folder in os.scandir(f"{repository.common_dir}/objects"):
            if folder.is_dir() and any(file.stat().st_nlink > 1 for file in list(os.scandir(folder))):
                return True
    return False


def _clones_by_copying(repositories: Sequence[Repository]) -> dict[str, str]:
    """Settings that make `git clone` of a path copy, as it does from a file:// URL, where it would fail to link.

    An overlay gives a file with two names a new inode when it is linked again, which git takes for an attack.
    """
    tops = (each.top for each in repositories if _shares_objects(each))
    return {f"url.file://{top.replace('%', '%25')}.insteadof": top for top in tops}


def for_run(areas: Sequence[Area], scans: Sequence[Scan], host_git: Git) -> GitInside:
    """The first area's repository decides which of the user's conditional includes count for the shared config."""
    builder, main = _Builder(areas, host_git.environ), areas[0].repository
    settings = _read(main)
    shared = builder.wanted([setting for setting in settings if setting.is_users])
    cleaned = {
        f"{area.path}/{path}": text
        for area, scan in zip(areas, scans, strict=True)
        for path, text in scan.rewritten.items()
    }
    rewritten: dict[str, bytes] = {}
    repositories = list(_repositories(areas, scans))
    workspaces = {area.path for area in areas}
    for repository in repositories:
        if repository.top not in workspaces and not _may_differ(repository, settings):
            continue
        if not (overrides := builder.overrides(settings if repository == main else _read(repository), shared)):
            continue
        include = f"{INSIDE}/config-{len(builder.files)}"
        builder.files[include] = _as_config(overrides)
        # Last in the last file that git reads, since the last value counts.
        configs = [f"{repository.common_dir}/config", f"{repository.git_dir}/config.worktree"]
        for config in (each for each in configs if os.path.isfile(each) and not os.path.islink(each)):
            text = cleaned.get(config) or Path(config).read_bytes()
            rewritten[config] = text + os.fsencode("\n" + _as_config({"include.path": include}))
    builder.warn_of_filters(settings, main)
    config = _as_config({"safe.directory": "*", **shared, **_clones_by_copying(repositories)})
    # Signing must know what was pushed, and git notes that only where a remote-tracking branch moves.
    variables = {"GIT_TRACE_PACKET": f"{RESULTS}/{PACKETS}"} if builder.may_sign else {}
    return GitInside(config, builder.files, rewritten, list(dict.fromkeys(builder.warnings)), variables)


def rewrite(areas: Sequence[Area], scans: Sequence[Scan], rewritten: Mapping[str, bytes]) -> None:
    """Add these files to what the scans have go in changed, unless they are hidden."""
    for path, text in rewritten.items():
        for area, scan in zip(areas, scans, strict=True):
            name = os.path.relpath(path, area.path)
            if path.startswith(f"{area.path}/") and not any(f"{name}/".startswith(f"{each}/") for each in scan.hidden):
                scan.rewritten[name] = text
