"""The commands that Cloche knows. `command_row` says how a row is written."""

from cloche_recipe.commands.table import git, local, packages, services
from cloche_recipe.commands.table.row import Known

BUILTINS = frozenset(
    """. : [ alias bg break builtin cd command continue coproc declare echo eval exec exit export false getopts hash
    kill let local mapfile popd printf pushd pwd read readarray readonly return set shift shopt source test time trap
    true type typeset ulimit umask unset wait""".split()  # noqa: SIM905
)
# Variables that make a known command run another, or take options from elsewhere.
STEERING_VARIABLES = (
    r"(?i:npm_config_.*)|PATH|HOME|PWD|ENV|SHELL|SHELLOPTS|PS4|PROMPT_COMMAND|POSIXLY_CORRECT|WGETRC|SSLKEYLOGFILE"
    r"|.*(PAGER|EDITOR|BROWSER|ASKPASS)|(TAR|NODE)_OPTIONS|UNZIP(OPT)?|GZIP|CURL_HOME|GH_CONFIG_DIR|PIP_(LOG|CONFIG).*"
    r"|GOFLAGS|ZIPINFO(OPT)?|BZIP2?|XZ_(OPT|DEFAULTS)|RSYNC_(RSH|CONNECT_PROG)|RCLONE_.*|TF_CLI_.*|PSQLRC|APT_CONFIG"
    r"|CDPATH|TMPDIR|(BASH|LD_|DYLD_|XDG_|PYTHON|RUSTC|CARGO_).*|GIT_(?!TERMINAL_PROMPT$|LFS_SKIP_SMUDGE$).*"
)
STEERING_FILES = (
    r"(^|/)(\.git/|\.config/|\.cargo/config|(\.curlrc|\.wgetrc|\.npmrc|\.gitconfig|pip\.conf)$)"  # likewise
)
ONE_WAY = "may not do the same a second time, and another command's use of the network could fail"


def _with_groups(rows: dict[str, Known]) -> dict[str, Known]:
    """Adds the rows that lead to others: `gh pr view` implies `gh pr`, which takes the flags of `gh`."""
    groups = {}
    for name in rows:
        words = name.split()
        tool = rows.get(words[0], Known("--version"))
        for length in range(1, len(words)):
            groups[" ".join(words[:length])] = Known(tool.flags, "subcommand")
    return groups | rows


COMMANDS = _with_groups(local.ROWS | git.ROWS | packages.ROWS | services.ROWS)
ALIASES = {"pip3": "pip", "python3": "python", "python pip": "pip"}
ALIASES |= dict.fromkeys(("npm ci", "npm i", "pnpm install", "pnpm i", "yarn install"), "npm install")
