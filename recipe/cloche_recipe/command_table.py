"""The commands that Cloche knows, and the flags with which each is safe to repeat.

A flag that is not listed makes its command unsafe, so abbreviations and new flags need no entry. In `flags`:

    -s          takes no value              -X=GET|HEAD   takes a value that matches this pattern
    -H=         takes any value             -o>           takes the name of a file that it overwrites
    --color?    may have `=value` joined    -i@           takes a URL
    -NUM        a number, as in `-5`        *             no argument can make the command unsafe

`operands` says what the other words are: `subcommand` leads to a further row, and the other kinds are checked in
`command_operands` and `command_rules`.
"""

from typing import NamedTuple


class Known(NamedTuple):
    flags: str = ""
    operands: str = "any"
    reaches: str = ""  # `url`, `remote`, a preset of hosts, or `other`; empty for a local command
    needs: str = ""  # safe only with one of these flags
    never: str = ""  # why no flags make it safe
    changes: bool = False  # it changes files, to the same end each time


def _each(names: str, known: Known, below: str = "") -> dict[str, Known]:
    return {f"{below} {name.strip()}".strip(): known for name in names.split("," if "," in names else None)}


BUILTINS = frozenset(
    """. : [ alias bg break builtin cd command continue coproc declare echo eval exec exit export false getopts hash
    kill let local mapfile popd printf pushd pwd read readarray readonly return set shift shopt source test time trap
    true type typeset ulimit umask unset wait""".split()  # noqa: SIM905
)
# Variables that make a known command run another, or take options from elsewhere.
STEERING_VARIABLES = (
    r"(?i:npm_config_.*)|PATH|HOME|ENV|SHELL|SHELLOPTS|PS4|PROMPT_COMMAND|POSIXLY_CORRECT|WGETRC|SSLKEYLOGFILE|GOFLAGS"
    r"|.*(PAGER|EDITOR|BROWSER|ASKPASS)|(TAR|NODE)_OPTIONS|UNZIP(OPT)?|GZIP|CURL_HOME|GH_CONFIG_DIR|PIP_(LOG|CONFIG).*"
    r"|(BASH|LD_|DYLD_|XDG_|PYTHON|RUSTC|CARGO_|RIPGREP_).*|GIT_(?!TERMINAL_PROMPT$|LFS_SKIP_SMUDGE$).*"
)
# Files that do the same, and bash's names for sockets.
STEERING_FILES = r"/dev/(tcp|udp)/|(^|/)\.(git/|config/|(curlrc|wgetrc|npmrc|gitconfig)$)|(^|/)pip\.conf$"

_REMOTE_WRITE = "writes to the remote"
_RUNS_CODE = "can run any code"
_ELSEWHERE = Known(reaches="other", never="can change things elsewhere")
# Any header, but for those that ask a server to take a GET for another method.
_HEADER = "(?i)(?!.*method)(?!@).*"
_GIT_SETTING = r"(http\.\S*|protocol\.version|advice\.\w+|color\.\w+|safe\.directory|core\.quotepath)=.*"
_GIT_TRANSFER = "-q --quiet -v --verbose --progress --no-progress --depth= --shallow-since= --filter= --tags --no-tags"
_GIT_REPORT = """-NUM -n= -p -s -q -z -w --max-count= --oneline --format? --pretty? --stat? --shortstat --numstat
    --name-only --name-status --quiet --exit-code --cached --staged --no-merges --merges --first-parent --reverse
    --graph --decorate? --all --since= --until= --author= --grep= --date= --count --left-right --no-color --color?
    --diff-filter= --no-patch --abbrev-commit --check"""
_GH_OUTPUT = "-R= --repo= --json= -q= --jq= -t= --template="
_GH_QUERY = f"""{_GH_OUTPUT} -L= --limit= -s= --state= -l= --label= -A= --author= -a= --assignee= -S= --search= -B=
    --base= -H= --head= --milestone= --branch= -b= --workflow= --status= --event= --commit= --user= --owner= --sort=
    --order= --language= --topic= --visibility= --draft --all --source --no-archived --exclude-drafts
    --exclude-pre-releases"""
_PIP_INDEX = """-q --quiet -v --verbose -i@ --index-url@ --extra-index-url@ -f@ --find-links@ --trusted-host= --pre
    --no-cache-dir --cache-dir= --disable-pip-version-check --no-input --retries= --timeout= --cert="""
_PIP_FETCH = f"""{_PIP_INDEX} -r= --requirement= -c= --constraint= --no-deps --only-binary= --no-binary= --platform=
    --prefer-binary --python-version= --implementation= --abi= --require-hashes --progress-bar= --no-index"""
_NPM = "--json --silent -s --quiet --registry@ --loglevel= --prefix= --no-progress"
_APT = "-y --yes -q --quiet --no-install-recommends"

COMMANDS: dict[str, Known] = {
    # The shell's own
    **_each(": true false echo cd pushd popd pwd exit return break continue shift test [ type umask", Known("*")),
    "set": Known("-e -u -x -v -f -E -a -o=pipefail|errexit|nounset|xtrace|errtrace|noglob"),
    "shopt": Known("-s -u -q"),
    "printf": Known("", "format"),
    "read": Known("-r -s -d= -n= -t= -p=", "variables"),
    **_each("mapfile readarray", Known("-t -d= -n=", "variables")),
    **_each("export local declare readonly typeset", Known("-r -x -g", "variables")),
    "unset": Known("-v", "variables"),
    "trap": Known("", "script"),
    "eval": Known("", "script", never="runs text as commands"),
    **_each("source .", Known(never="runs the commands in a file")),
    # Commands that run another
    **_each("bash sh", Known("-c -e -u -x -o=pipefail", "script", needs="-c")),
    "command": Known("-v -V -p", "command"),
    **_each("exec builtin", Known("", "command")),
    "time": Known("-p", "command"),
    "env": Known("-i -u= --unset=", "command"),
    "nice": Known("-n=", "command"),
    "stdbuf": Known("-i= -o= -e=", "command"),
    "timeout": Known("-k= --kill-after= -s= --signal= --preserve-status --foreground -v", "command"),
    "xargs": Known("-0 -r -t -n= -P= -L= -d= -I= --null --no-run-if-empty", "command"),
    **_each("sudo nohup setsid", Known("-E -n -H -u=", "command", never="changes how a command runs")),
    **_each("python python3", Known("-u -I -m=pip|json.tool", "module", needs="-m")),
    # Filters and queries
    **_each("cat head tail wc cut tr grep egrep fgrep jq tac nl paste column fold comm cmp diff od rev", Known("*")),
    **_each("ls stat du df basename dirname realpath readlink which id whoami uname nproc printenv", Known("*")),
    **_each("sleep seq expr base64 md5sum sha1sum sha256sum sha512sum shasum cksum zcat envsubst", Known("*")),
    "date": Known("-u --utc -d= --date= -r= -R -I? --iso-8601? --rfc-3339=", "date"),
    "sort": Known("-n -r -u -h -V -f -s -z -g -b -k= -t="),
    "uniq": Known("-c -d -u -i", "none"),
    "json.tool": Known("--sort-keys --compact --indent=", "one"),
    "yq": Known("-r -e -P -o= -p="),
    "sed": Known("-n -E -r -z -u -e= --quiet", "sed"),
    **_each("awk gawk mawk", Known("-F= -v=", "awk")),
    "find": Known(
        """-name= -iname= -path= -regex= -type= -maxdepth= -mindepth= -size= -mtime= -mmin= -newer= -printf= -empty
        -print -print0 -prune -quit -not -o -a -L""",
        "find",
    ),
    # Files
    "mkdir": Known("-p --parents -v -m=", needs="-p --parents", changes=True),
    "mktemp": Known("-d -q -u -t -p= --directory --suffix= --tmpdir?", changes=True),
    "rm": Known("-f --force -r -R --recursive -v", "removed", needs="-f --force", changes=True),
    "touch": Known("", "written"),
    "tee": Known("", "written"),
    "cp": Known("-f -p -v", "copy"),
    "mv": Known("-f -v", "move"),
    "chmod": Known("-R -v", changes=True),
    "tar": Known(
        "-x -t -z -j -J -v -O -f=[^:]* -C= --extract --gzip --directory= --strip-components= --no-same-owner",
        "tar",
        changes=True,
    ),
    "unzip": Known("-o -q -p -l -t -j -d=", needs="-o -p -l -t", changes=True),
    **_each("gzip gunzip xz", Known("-d -c -t -q", "none")),
    # HTTP and name lookups
    "curl": Known(
        f"""-f --fail --fail-with-body --fail-early -s --silent -S --show-error -L --location -I --head -i --include
        -v --verbose -k --insecure -g --globoff -N --no-buffer -4 -6 -q -# -n --netrc -R -Z --parallel --compressed
        --progress-bar --no-progress-meter --http1.1 --http2 --tlsv1.2 --tlsv1.3 --proto= --create-dirs --url@
        -o> --output> -D> --dump-header> -O --remote-name --output-dir= -X=GET|HEAD|OPTIONS --request=GET|HEAD|OPTIONS
        -H={_HEADER} --header={_HEADER} -A= --user-agent= -e= --referer= -u= --user= --oauth2-bearer= -b= --cookie=
        -w=(?!@)(?!.*%output).* --write-out=(?!@)(?!.*%output).* -m= --max-time= --connect-timeout= --retry=
        --retry-delay= --retry-max-time= --retry-connrefused --retry-all-errors --max-redirs= --max-filesize= -r=
        --range= -z= --limit-rate= --cacert= --cert= --key= --resolve= -x= --proxy= --noproxy= --url-query=""",
        "urls",
        "url",
    ),
    # Without one of the flags that it needs, a second `wget` saves a second copy, as file.1.
    "wget": Known(
        f"""-q --quiet -nv --no-verbose -S --server-response -O> --output-document> -N --timestamping -c --continue
        --spider -P= --directory-prefix= -T= --timeout= -t= --tries= --waitretry= -U= --user-agent=
        --header={_HEADER} --no-check-certificate --ca-certificate= --retry-connrefused --show-progress --progress=
        --https-only --max-redirect= --user= --password= --method=GET|HEAD""",
        "urls",
        "url",
        needs="-O --output-document -N --timestamping -c --continue --spider",
    ),
    **_each("dig nslookup host ping", Known("*", reaches="other")),
    # git
    "git": Known(f"-C= -c={_GIT_SETTING} --no-pager -P --git-dir= --work-tree= --version", "subcommand"),
    "git fetch": Known(
        f"""{_GIT_TRANSFER} --all -p --prune -P --prune-tags -t -n -f --force --unshallow --dry-run -j= --jobs=
        --recurse-submodules? --no-recurse-submodules""",
        reaches="remote",
        changes=True,
    ),
    "git clone": Known(
        f"""{_GIT_TRANSFER} -b= --branch= --single-branch --no-single-branch --bare --mirror -n --no-checkout --sparse
        --recursive --recurse-submodules? --shallow-submodules -o= --origin= -j= --jobs=""",
        reaches="remote",
        changes=True,
    ),
    "git pull": Known(f"{_GIT_TRANSFER} --ff-only -p --prune", reaches="remote", needs="--ff-only", changes=True),
    "git ls-remote": Known("-q --quiet -h --heads -t --tags --refs --symref --exit-code --sort=", reaches="remote"),
    "git push": Known("-o= --push-option=", reaches="remote", never=_REMOTE_WRITE),
    **_each("git remote, git submodule, git lfs", Known("-v -q --quiet", "subcommand")),
    "git remote get-url": Known("--push --all"),
    "git remote show": Known("-n", reaches="remote"),
    **_each(
        "git remote update, git remote prune, git remote set-head",
        Known("-p --prune -a --auto", reaches="remote", changes=True),
    ),
    "git submodule update": Known("--init --recursive --depth= --jobs= -q --quiet", reaches="other", changes=True),
    **_each("git lfs fetch, git lfs pull", Known("--all --include= --exclude=", reaches="remote", changes=True)),
    "git lfs push": Known(reaches="remote", never=_REMOTE_WRITE),
    **_each("status rev-parse merge-base show-ref for-each-ref ls-files ls-tree describe", Known("*"), "git"),
    **_each("check-ref-format check-ignore", Known("*"), "git"),
    **_each("log diff show rev-list shortlog", Known(_GIT_REPORT), "git"),
    "git cat-file": Known("-e -p -t -s"),
    "git branch": Known("--show-current -r -a --list --format= --merged", needs="--show-current -r -a --list"),
    "git tag": Known("-l --list --sort=", needs="-l --list"),
    "git config": Known("--get --get-all --list -l --local --global", needs="--get --get-all --list -l"),
    "git symbolic-ref": Known("-q --quiet --short", "one"),
    **_each("add am apply checkout commit merge rebase reset stash switch", Known(never="changes the checkout"), "git"),
    # GitHub
    "gh": Known("-R= --repo= --version", "subcommand", "github"),
    **_each("pr issue repo run release workflow label search auth gist", Known("-R= --repo=", "subcommand"), "gh"),
    "gh api": Known(
        f"""-X=GET|HEAD --method=GET|HEAD -H={_HEADER} --header={_HEADER} -q= --jq= -t= --template= --paginate --slurp
        -i --include --silent --cache= --hostname@ -f= --raw-field= -F= --field=""",
        "endpoint",
    ),
    **_each(
        "pr list, pr status, issue list, issue status, repo list, run list, release list, workflow list, label list,"
        "gist list, search issues, search prs, search repos, search code, search commits",
        Known(_GH_QUERY),
        "gh",
    ),
    **_each(
        "pr view, pr diff, pr checks, issue view, repo view, run view, run watch, release view, workflow view,"
        "gist view",
        Known(
            f"""{_GH_OUTPUT} -c --comments --name-only --patch --color= --required --watch --fail-fast --interval= --log
            --log-failed --job= --exit-status --yaml --raw"""
        ),
        "gh",
    ),
    "gh auth status": Known("-h= --hostname= --active"),
    "gh repo clone": Known("", "clone", changes=True),
    **_each(
        "release download, run download",
        Known("-R= --repo= -p= --pattern= -D= --dir= -n= --name= -O> --clobber", changes=True),
        "gh",
    ),
    **_each(
        "pr create, pr merge, pr comment, pr edit, pr close, pr ready, pr review, issue create, issue comment,"
        "issue edit, issue close, label create, release create, release upload, repo create, workflow run, run rerun",
        Known(never="writes to GitHub"),
        "gh",
    ),
    # Packages
    **_each("pip, uv, uv pip", Known("-q --quiet --disable-pip-version-check --version", "subcommand")),
    "pip download": Known(f"{_PIP_FETCH} -d= --dest=", "packages", "pypi", changes=True),
    **_each(
        "pip install, uv pip install",
        Known(f"{_PIP_FETCH} -U --upgrade --user --system -t= --target= --dry-run", "packages", "pypi", changes=True),
    ),
    "pip index": Known(_PIP_INDEX, reaches="pypi"),
    **_each("list show freeze check", Known("--format="), "pip"),
    **_each("add lock sync tool run", Known(reaches="pypi", never=_RUNS_CODE), "uv"),
    "uvx": Known(reaches="pypi", never=_RUNS_CODE),
    "twine": Known(reaches="other", never="publishes a package"),
    **_each("npm pnpm yarn", Known(f"{_NPM} --version", "subcommand")),
    **_each("view info show search outdated ping whoami", Known(_NPM, reaches="npm"), "npm"),
    "npm audit": Known(f"{_NPM} --audit-level= --omit= --production", "none", "npm"),
    # Without --ignore-scripts these run the project's own scripts.
    **_each(
        "npm ci, npm install, npm i, pnpm install, pnpm i, yarn install",
        Known(
            f"{_NPM} --ignore-scripts --no-audit --no-fund --omit= --frozen-lockfile --prefer-offline",
            reaches="npm",
            needs="--ignore-scripts",
            changes=True,
        ),
    ),
    **_each(
        "npx, npm update, npm exec, pnpm add, pnpm update, pnpm dlx, yarn add, yarn upgrade",
        Known(reaches="npm", never=_RUNS_CODE),
    ),
    **_each("npm publish, pnpm publish, yarn publish", Known(reaches="npm", never="publishes a package")),
    "cargo": Known("-q --quiet --version", "subcommand"),
    "cargo fetch": Known("--locked -q --quiet --target= --manifest-path=", reaches="crates", changes=True),
    **_each("search info", Known("--limit= -q", reaches="crates"), "cargo"),
    **_each("add audit install update", Known(reaches="crates", never="is not known to be safe to repeat"), "cargo"),
    "cargo publish": Known(reaches="crates", never="publishes a package"),
    **_each("go, go mod, docker, apt-get, apt", Known(_APT, "subcommand")),
    "go mod download": Known("-x -json", reaches="other", changes=True),
    **_each("apt-get update, apt update, apt-get download", Known(_APT, reaches="other", changes=True)),
    "docker pull": Known("-q --quiet --platform=", reaches="other", changes=True),
    # Known only to use the network
    **_each("aws az ftp gcloud glab helm http kubectl nc rsync scp sftp ssh", _ELSEWHERE),
    **_each("build login push", _ELSEWHERE, "docker"),
}
# Any other subcommand of these tools is unsafe; the ones named use the network.
PACKAGE_TOOLS = {
    **dict.fromkeys(("apk", "apt", "apt-get", "brew", "bundle", "conda", "dnf", "gem", "go", "rustup", "yum"), "other"),
    **dict.fromkeys(("pip", "pipx", "poetry", "uv"), "pypi"),
    **dict.fromkeys(("npm", "pnpm", "yarn"), "npm"),
}
PACKAGE_VERBS = frozenset(
    "add audit ci download fetch get install i lock publish pull push search sync update upgrade view".split()  # noqa: SIM905
)
ALIASES = {"pip3": "pip"}
