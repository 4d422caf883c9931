"""Joins the table's rows, and lists the variables and files that change what its commands do."""

from cloche_recipe.commands.table import git, local, packages, services
from cloche_recipe.commands.table.row import Row

BUILTINS = frozenset(
    """. : [ alias bg break builtin cd command continue coproc declare echo eval exec exit export false getopts hash
    kill let local mapfile popd printf pushd pwd read readarray readonly return set shift shopt source test time trap
    true type typeset ulimit umask unset wait""".split()  # noqa: SIM905
)
# These variables and files make a known command run another, or take options from elsewhere.
CONFIGURATION_VARIABLES = r"""(?x)
    PATH | HOME | PWD | CDPATH | TMPDIR | (LD_|DYLD_|XDG_).*                                # any program
  | .*(PAGER|EDITOR|BROWSER|ASKPASS) | POSIXLY_CORRECT | SSLKEYLOGFILE
  | ENV | SHELL | SHELLOPTS | PS4 | PROMPT_COMMAND | BASH.*                                 # the shell
  | GIT_(?!TERMINAL_PROMPT$|LFS_SKIP_SMUDGE$).* | GH_CONFIG_DIR                             # git and GitHub
  | CURL_HOME | WGETRC | RSYNC_(RSH|CONNECT_PROG) | RCLONE_.* | TF_CLI_.* | PSQLRC          # other clients
  | TAR_OPTIONS | UNZIP(OPT)? | ZIPINFO(OPT)? | GZIP | BZIP2? | XZ_(OPT|DEFAULTS)           # archivers
  | (?i:npm_config_.*) | NODE_OPTIONS | PIP_(LOG|CONFIG).* | (PYTHON|RUSTC|CARGO_).*        # package managers
  | GOFLAGS | APT_CONFIG
"""
CONFIGURATION_FILES = r"(^|/)(\.git/|\.config/|\.cargo/config|(\.curlrc|\.wgetrc|\.npmrc|\.gitconfig|pip\.conf)$)"


def _with_groups(rows: dict[str, Row]) -> dict[str, Row]:
    """Adds the rows that lead to others: `gh pr view` implies `gh pr`, which takes the flags of `gh`."""
    groups = {}
    for name in rows:
        words = name.split()
        program = words[0]
        flags = rows[program].flags if program in rows else "--version"
        for length in range(1, len(words)):
            groups[" ".join(words[:length])] = Row(flags, kind="subcommand")
    return groups | rows


COMMANDS = _with_groups(local.ROWS | git.ROWS | packages.ROWS | services.ROWS)
# Each of these commands is judged by the row of another.
ALIASES = {
    "pip3": "pip",
    "python3": "python",
    "python pip": "pip",
    **dict.fromkeys(("npm ci", "npm i", "pnpm install", "pnpm i", "yarn install"), "npm install"),
}
