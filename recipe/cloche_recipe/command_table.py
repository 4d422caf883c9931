"""The commands that Cloche knows, the flags with which each is safe to repeat, and the files that each uses.

A flag that is not listed makes its command unsafe, so abbreviations and new flags need no entry. In `flags`:

    -s          takes no value              -X=GET|HEAD   takes a value that matches this pattern
    -H=         takes any value             -o>           names a file that it writes anew
    --arg+      takes two values            -r<           names a file that it reads
    --color?    may have `=value` joined    -d/           names a folder that it updates
    -NUM        a number, as in `-5`        -i@           takes a URL
    *           any word is safe
"""

from typing import NamedTuple


class Known(NamedTuple):
    flags: str = ""
    operands: str = "text"  # what the other words are; `command_operands` and `command_rules` say what each kind means
    reaches: str = ""  # `url`, `remote`, a preset of hosts, or `other`; empty for a local command
    needs: str = ""  # safe only with one of these flags
    pattern: str = ".*"  # safe only if its operands match
    never: str = ""  # why no flags make it safe
    reads: str = ""  # a path that it reads without being told to
    updates: str = ""  # a path that it updates, unless a flag names a folder
    one_way: bool = False  # once it has succeeded, a second run fails or reports something else
    unless: str = ""  # the flags with which it is not one-way


def _each(names: str, known: Known, below: str = "") -> dict[str, Known]:
    return {f"{below} {name.strip()}".strip(): known for name in names.split("," if "," in names else None)}


BUILTINS = frozenset(
    """. : [ alias bg break builtin cd command continue coproc declare echo eval exec exit export false getopts hash
    kill let local mapfile popd printf pushd pwd read readarray readonly return set shift shopt source test time trap
    true type typeset ulimit umask unset wait""".split()  # noqa: SIM905
)
# Variables that make a known command run another, or take options from elsewhere.
STEERING_VARIABLES = (
    r"(?i:npm_config_.*)|PATH|HOME|PWD|ENV|SHELL|SHELLOPTS|PS4|PROMPT_COMMAND|POSIXLY_CORRECT|WGETRC|SSLKEYLOGFILE"
    r"|.*(PAGER|EDITOR|BROWSER|ASKPASS)|(TAR|NODE)_OPTIONS|UNZIP(OPT)?|GZIP|CURL_HOME|GH_CONFIG_DIR|PIP_(LOG|CONFIG).*"
    r"|GOFLAGS|CDPATH|TMPDIR|(BASH|LD_|DYLD_|XDG_|PYTHON|RUSTC|CARGO_).*|GIT_(?!TERMINAL_PROMPT$|LFS_SKIP_SMUDGE$).*"
)
STEERING_FILES = r"(^|/)(\.git/|\.config/|(\.curlrc|\.wgetrc|\.npmrc|\.gitconfig|pip\.conf)$)"  # likewise
ONE_WAY = "may not do the same a second time, and another command's use of the network could fail"

_ELSEWHERE = Known(reaches="other", never="can change things elsewhere")
_HEADER = "(?i)(?!.*method)(?!@).*"  # any but those that ask a server to take a GET for another method
_WEB = r"(?i)(?!.*\b(?!https?:|ftps?:)[a-z]+://).*"  # other protocols send data, or read files
_GIT_SETTING = r"(http\.\S*|protocol\.version|advice\.\w+|color\.\w+|safe\.directory|core\.quotepath)=.*"
_GIT_TRANSFER = "-q --quiet -v --verbose --progress --no-progress --depth= --shallow-since= --filter= --tags --no-tags"
_GIT_REPORT = """-NUM -n= -p -s -q -z -w --max-count= --oneline --format? --pretty? --stat? --shortstat --numstat
    --name-only --name-status --quiet --exit-code --cached --staged --no-merges --merges --first-parent --reverse
    --graph --decorate? --all --since= --until= --author= --grep= --date= --count --left-right --no-color --color?
    --diff-filter= --no-patch --abbrev-commit --check"""
_GH_QUERY = """-R= --repo= --json= -q= --jq= -t= --template= -L= --limit= -s= --state= -l= --label= -A= --author= -a=
    --assignee= -S= --search= -B= --base= -H= --head= --milestone= --branch= -b= --workflow= --status= --event=
    --commit= --user= --owner= --sort= --order= --language= --topic= --visibility= --draft --all --source --no-archived
    --exclude-drafts --exclude-pre-releases -c --comments --name-only --patch --color= --required --watch --fail-fast
    --interval= --log --log-failed --job= --exit-status --yaml --raw"""
_PIP = """-q --quiet -v --verbose -i@ --index-url@ --extra-index-url@ -f@ --find-links@ --trusted-host= --pre
    --no-cache-dir --disable-pip-version-check --no-input --retries= --timeout= --cert< -r< --requirement< -c<
    --constraint< --no-deps --only-binary= --no-binary= --platform= --prefer-binary --python-version= --abi=
    --implementation= --require-hashes --progress-bar="""
_PIP_INSTALL = f"{_PIP} -U --upgrade --user --system -t/ --target/"
_PUBLISHED = r"(?!(.* )?([./~]|file:|[\w-]+/)).*"  # a local project's build code could do anything
_NPM = "--json --silent -s --quiet --registry@ --loglevel= --no-progress"
_NPM_INSTALL = f"{_NPM} --ignore-scripts --no-audit --no-fund --omit= --frozen-lockfile"
_WRAPPER = "-0 -E -H -r -t -d= -I= -L= -n= -o= -P= -u="
_APT = "-y --yes -q --quiet --no-install-recommends"
_TAR = "-x -t -z -j -J -v -f<[^:]* -C/ --extract --gzip --directory/ --strip-components= --no-same-owner"
_CURL = f"""-f --fail --fail-with-body --fail-early -s --silent -S --show-error -L --location -I --head -i --include -v
    --verbose -k --insecure -g --globoff -N --no-buffer -4 -6 -q -# -n --netrc -Z --parallel --compressed --progress-bar
    --no-progress-meter --http1.1 --http2 --tlsv1.2 --tlsv1.3 --proto= --create-dirs --url@{_WEB} -o> --output> -D>
    --dump-header> -O --remote-name -X=GET|HEAD --request=GET|HEAD -H={_HEADER} --header={_HEADER} -A= --user-agent= -u=
    --user= -b< --cookie< -w=(?!@|.*%output).* --write-out=(?!@|.*%output).* -m= --max-time= --connect-timeout= --retry=
    --retry-delay= --retry-max-time= --retry-connrefused --retry-all-errors -r= --range= --max-redirs= --max-filesize=
    --limit-rate= --cacert< --cert< --key< --resolve= -x= --proxy= --noproxy= -e= --referer= --oauth2-bearer="""
_WGET = f"""-q --quiet -nv --no-verbose -S --server-response -O> --output-document> -N --timestamping -c --continue -U=
    --user-agent= --spider -P/ --directory-prefix/ -T= --timeout= -t= --tries= --header={_HEADER} --user= --password=
    --no-check-certificate --retry-connrefused --show-progress --progress= --https-only"""
_FETCH = f"{_GIT_TRANSFER} --all -p --prune -P --prune-tags -t -n -f --force -j= --jobs= --recurse-submodules?"
_CLONE = f"{_GIT_TRANSFER} -b= --branch= --single-branch --bare --mirror -n --no-checkout --recurse-submodules?"
_GH_API = f"""-X=GET|HEAD --method=GET|HEAD -H={_HEADER} --header={_HEADER} -q= --jq= -t= --template= --paginate --slurp
    -i --include --silent --hostname@ -f= --raw-field= -F=[^@]* --field=[^@]*"""
_GH_READS = """pr list, pr status, pr view, pr diff, pr checks, issue list, issue status, issue view, repo list,
    repo view, run list, run view, run watch, release list, release view, workflow list, workflow view, label list,
    gist list, gist view, search issues, search prs, search repos, search code, search commits, auth status"""
_GH_DOWNLOAD = "-R= --repo= -p= --pattern= -A= --archive= -D/ --dir/ --clobber"
# Clients of services name what they do by a verb, after the nouns that it applies to. Their flags go by these names.
_CLIENT = """-o=(json|yaml|wide|name|table|text|tsv|(jsonpath|custom-columns|go-template)=.*) -n= --namespace= -l=
    --output=(json|yaml|wide|name|table|text|tsv|(jsonpath|custom-columns|go-template)=.*) --format= --query= --filter=
    --filters= --selector= --field-selector= --label= --state= --status= --limit= --max-items= --sort-by= --tail=
    --since= --region= --zone= --location= --project= --profile= --context= --subscription= -g= --resource-group=
    --cluster= --name= --id= --version= -R= --repo= -c= --container= -A --all --all-namespaces --recursive --no-headers
    --no-cli-pager -q --quiet"""
_READ_VERB = "(list|ls|describe|show|view|inspect|search|status|history|logs|get|version)"


def _client(reading: str) -> Known:
    """A client that is safe only with these words, of which the last may be a local path, as for `helm show`."""
    return Known(_CLIENT, "client", "other", pattern=reading)


COMMANDS: dict[str, Known] = {
    # The shell's own
    **_each(": true false echo pwd", Known("*")),
    **_each("exit break continue", Known("", "leave")),
    "test": Known("*", "test"),
    "cd": Known("", "cd", pattern="[^-].*"),
    "set": Known("-e -u -x -v -E -a -o=pipefail|errexit|nounset|xtrace|errtrace", pattern=""),
    "printf": Known("", "format"),
    **_each("read unset", Known("-r", "variables", pattern=r"[\w ]*")),
    **_each("export declare readonly", Known("-r -x", pattern=r"[\w ]*")),
    "trap": Known("", "script"),
    "eval": Known("", "script", never="runs text as commands"),
    # Commands that run another
    **_each("bash sh", Known("-c -e -u -x -o=pipefail", "script", never="runs a script")),
    **_each("command exec time", Known("-v", "command")),
    "timeout": Known("-k= --kill-after= -s= --signal= --foreground", "command", pattern=r"[\d.]+[smh]? .*"),
    **_each("sudo nice", Known(r"-E -H -u= -n=\d+", "other command", pattern=r"[a-z/][^\s=]*( .*)?")),
    **_each("env nohup setsid stdbuf xargs", Known(_WRAPPER, "other command", never="is not known to be safe")),
    "python": Known("-m", "subcommand", needs="-m"),
    # Filters and queries
    **_each("tr basename dirname id whoami uname nproc printenv sleep seq expr", Known("*")),
    **_each("cat tac wc zcat cmp comm nl column", Known("-t -c -l -w -m -n -s -1 -2 -3", "files")),
    **_each("head tail cut paste", Known("-NUM -q -s -n= -c= -d= -f=", "files")),
    "sort": Known("-n -r -u -h -V -f -s -z -g -b -k= -t= -o>", "files"),
    **_each("uniq, base64, python json.tool", Known("-c -d -u -i -w= --decode --sort-keys", "files", pattern=r"\S*")),
    **_each("md5sum sha1sum sha256sum sha512sum shasum", Known("-c --check --quiet --status -a=", "sums")),
    **_each("ls du stat diff file", Known("-l -a -A -1 -h -s -u -q -r -R -t -c=", "folders")),
    "which": Known("", "files"),
    "date": Known("-u --utc -R -I? -d=", "clock", pattern=r"(\+.*)?"),
    **_each("jq yq", Known("-r -c -e -s -S -n -j -R -M --raw-output --arg+ --argjson+", "filter")),
    "grep": Known("-E -F -P -i -v -o -q -c -n -w -x -h -s -l -m= -A= -B= -C=", "filter"),
    "sed": Known("-n -E -r -e=", "sed"),
    "awk": Known("-F= -v=", "awk"),
    # Files
    "mkdir": Known("-p --parents -m=", "made"),
    "mktemp": Known("-d", pattern=""),  # in $TMPDIR, which is no part of a result
    "touch": Known("", "made"),
    "chmod": Known("", "modes", pattern=r"([ugoa]*\+[rwx]+|0?[67]\d\d) .*"),
    "rm": Known("-f --force -r -R --recursive", "removed"),
    "tee": Known("", "tee"),
    "cp": Known("-f -p -r -R -a", "copied"),
    "mv": Known("-f", "moved"),
    "tar": Known(_TAR, needs="-x -t --extract", updates="."),
    "unzip": Known("-o -q -p -l -t -j -d/", "files", updates=".", one_way=True, unless="-o -p -l -t"),
    **_each("gzip gunzip xz", Known("-d -c -t -q -f -k", "packed", one_way=True, unless="-f -c -t")),
    # HTTP and name lookups
    "curl": Known(_CURL, "curl", "url", pattern=_WEB),
    # Without one of the flags that it needs, a second `wget` saves a second copy, as file.1.
    "wget": Known(_WGET, "wget", "url", needs="-O --output-document -N --timestamping -c --continue --spider"),
    **_each("dig nslookup host ping", Known("*", reaches="other")),
    # git
    "git": Known(f"-C= -c={_GIT_SETTING} --no-pager -P --version", "subcommand"),
    "git fetch": Known(_FETCH, reaches="remote", updates=".git"),
    "git clone": Known(_CLONE, "clone", "remote", one_way=True),
    "git pull": Known(f"{_GIT_TRANSFER} --ff-only", reaches="remote", needs="--ff-only", updates=".", one_way=True),
    "git ls-remote": Known("-q --quiet -h --heads -t --tags --refs --symref --exit-code --sort=", reaches="remote"),
    **_each("push, lfs push", Known("-o= --push-option=", reaches="remote", never="writes to the remote"), "git"),
    **_each("remote submodule lfs", Known("", "subcommand"), "git"),
    "git remote get-url": Known("--push --all"),
    "git remote show": Known(reaches="remote", reads=".git"),
    **_each("remote update, lfs fetch", Known("-p --prune --all", reaches="remote", updates=".git"), "git"),
    "git lfs pull": Known("--include= --exclude=", reaches="remote", updates="."),
    "git submodule update": Known("--init --recursive --depth= --jobs= -q --quiet", reaches="other", updates="."),
    "git rev-parse": Known("-q --quiet --short? --verify --abbrev-ref --show-toplevel", "revisions"),
    **_each("merge-base show-ref for-each-ref ls-tree", Known("*", reads=".git"), "git"),
    **_each("log show rev-list shortlog", Known(_GIT_REPORT, reads=".git"), "git"),
    "git diff": Known(_GIT_REPORT, "changes", reads=".git"),
    **_each("status describe", Known("*", reads="."), "git"),
    "git branch": Known("--show-current -r -a --list", "revisions", needs="--show-current -r -a --list"),
    "git tag": Known("-l --list --sort=", needs="-l --list", reads=".git"),
    "git config": Known("--get", needs="--get"),
    # GitHub
    "gh": Known("-R= --repo= --version", "subcommand"),
    **_each("pr issue repo run release workflow label search auth gist", Known("-R= --repo=", "subcommand"), "gh"),
    **_each(_GH_READS, Known(_GH_QUERY, reaches="github"), "gh"),
    "gh api": Known(_GH_API, "endpoint", "github", pattern=r"\S*"),
    "gh repo clone": Known("", "clone", "github", pattern=r"\S+( [^-]\S*)?", one_way=True),
    "gh release download": Known(_GH_DOWNLOAD, reaches="github", needs="--clobber", updates="."),
    # Packages
    **_each("pip, uv, uv pip", Known("-q --quiet --disable-pip-version-check --version", "subcommand")),
    "pip download": Known(f"{_PIP} -d/ --dest/", reaches="pypi", pattern=_PUBLISHED, updates="."),
    **_each("pip install, uv pip install", Known(_PIP_INSTALL, reaches="pypi", pattern=_PUBLISHED, updates=".")),
    "pip index": Known(_PIP, reaches="pypi"),
    **_each("list show freeze check", Known("--format=", reads="site-packages"), "pip"),
    **_each("npm pnpm yarn", Known(f"{_NPM} --version", "subcommand")),
    **_each("view info show search ping", Known(_NPM, reaches="npm"), "npm"),
    **_each("audit outdated", Known(f"{_NPM} --audit-level= --omit=", reaches="npm", pattern="", reads="."), "npm"),
    # Without --ignore-scripts these run the project's own scripts.
    "npm install": Known(_NPM_INSTALL, reaches="npm", needs="--ignore-scripts", updates="."),
    **_each("cargo, go, go mod, docker, apt-get", Known(f"{_APT} --version", "subcommand")),
    "cargo fetch": Known("--locked -q --quiet --target= --manifest-path<", reaches="crates", updates="."),
    **_each("search info", Known("--limit= -q", reaches="crates"), "cargo"),
    **_each("go mod download, apt-get update, docker pull", Known(f"{_APT} -x", reaches="other", updates=".")),
    # Known only to use the network
    **_each("uvx, uv tool, uv run", Known(reaches="pypi", never="can run any code")),
    **_each("npx, npm exec, pnpm dlx", Known(reaches="npm", never="can run any code")),
    **_each("ftp http nc rsync scp sftp ssh twine", _ELSEWHERE),
    "docker build": _ELSEWHERE,
    # Clients of services
    **_each("kubectl helm", _client(rf"{_READ_VERB}( .*)?")),
    "glab": _client(rf"[a-z]+ {_READ_VERB}( \S+)?"),
    # A `get-` may save to an operand, so it may have none; and one that issues a token does more than read.
    "aws": _client(r"s3 ls( \S+)?|[a-z0-9-]+ (list|describe|head|get)-(?!.*(token|credential|random))[a-z-]+"),
    # After one noun `list` is a verb. After two it could be a name, as in `run deploy list`, unless they are plural.
    **_each("az gcloud", _client(r"[a-z-]+( [a-z-]+s)? (list|(describe|show)( \S+)?)")),
}
ALIASES = {"pip3": "pip", "python3": "python", "python pip": "pip"}
ALIASES |= dict.fromkeys(("npm ci", "npm i", "pnpm install", "pnpm i", "yarn install"), "npm install")
