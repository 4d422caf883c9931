"""Holds the table's rows for package managers: their queries, downloads, and installs that run no project code."""

from cloche_recipe.commands.table.row import Row, each

_PIP = """-q --quiet -v --verbose -i@ --index-url@ --extra-index-url@ -f@ --find-links@ --trusted-host= --pre
    --no-cache-dir --disable-pip-version-check --no-input --retries= --timeout= --cert< -r< --requirement< -c<
    --constraint< --no-deps --only-binary= --no-binary= --platform= --prefer-binary --python-version= --abi=
    --implementation= --require-hashes --progress-bar= --no-color --isolated --json"""
_PIP_INSTALL = f"""{_PIP} -U --upgrade --user --system -t/ --target/ --break-system-packages --root-user-action=
    --no-warn-script-location --no-compile --dry-run"""
_PUBLISHED = r"(?!(.* )?([./~]|file:|[\w-]+/)).*"  # no path: a local project's build code could do anything
_NPM = "--json --silent -s --quiet --registry@ --loglevel= --no-progress --parseable --long --prefer-online"
_NPM_INSTALL = f"""{_NPM} --ignore-scripts --no-audit --no-fund --omit= --include= --frozen-lockfile --prefer-offline
    --production --prod --legacy-peer-deps --package-lock-only --no-save --non-interactive -g --global"""
_NPM_REPORT = f"{_NPM} --audit-level= --level= --omit= --production --prod --all --depth="
_NPM_READS = """npm view, npm v, npm info, npm show, npm search, npm ping, npm whoami, npm dist-tag ls, npm owner ls,
    pnpm view, pnpm info, yarn info, yarn npm info"""
_NPM_REPORTS = "npm audit, npm outdated, pnpm audit, pnpm outdated, yarn audit, yarn outdated, yarn npm audit"
_NPM_PACKAGE = r"(@[\w.-]+/)?\w[^\s/:]*"  # `name` or `@scope/name`, and not a path or URL
_CARGO = "--locked -q --quiet --manifest-path<"
_CARGO_QUERY = f"{_CARGO} --format-version= --no-deps --all-features --workspace --depth= -p= -e= -i= -d --duplicates"
_RUSTUP = "--toolchain= --profile= -c= --component= -t= --target= --no-self-update"
_GO_LIST = "-m -u -e -json -versions -retracted -deps -f= -mod=readonly"
_APT = """-y --yes --assume-yes -q --quiet --no-install-recommends --no-install-suggests -d --download-only
    --only-upgrade -o=(Acquire::Retries|DPkg::Lock::Timeout)=\\d+"""
_DNF = "-y --assumeyes -q --quiet --refresh --nodocs --showduplicates --setopt=install_weak_deps=\\w+"
_COMPOSER = "-n --no-interaction -q --quiet --no-progress --no-dev --format= --direct --all --locked"
_GEM = "-r --remote -a --all -e --exact -q --quiet -v= --version= --source@"
_NAMES = r"(\w[^\s/]*( |$))*"  # of packages, and not of files

ROWS: dict[str, Row] = {
    # Python
    **each("pip uv", Row("-q --quiet --disable-pip-version-check --no-cache-dir --version", kind="subcommand")),
    "pip download": Row(f"{_PIP} -d/ --dest/", reaches="pypi", pattern=_PUBLISHED, updates="."),
    **each("pip install, uv pip install", Row(_PIP_INSTALL, reaches="pypi", pattern=_PUBLISHED, updates=".")),
    "pip index": Row(_PIP, reaches="pypi"),
    "pip list": Row("--format= -o --outdated", reads="site-packages"),
    **each("pip show, pip freeze, pip check, uv pip list, uv pip freeze", Row("--format=", reads="site-packages")),
    "uv python install": Row("-q --quiet", reaches="other", updates="."),
    **each("conda search, mamba search", Row("-c= --channel= --json --info --override-channels", reaches="other")),
    # JavaScript
    **each("npm pnpm yarn", Row(f"{_NPM} --version", kind="subcommand")),
    **each(_NPM_READS, Row(_NPM, reaches="npm")),
    **each(_NPM_REPORTS, Row(_NPM_REPORT, reaches="npm", pattern="", reads="package.json node_modules")),
    "npm ls": Row(_NPM_REPORT, reads="node_modules"),
    # Without --ignore-scripts these run the project's own scripts, as `npm pack` does without a published name.
    "npm install": Row(_NPM_INSTALL, reaches="npm", requires="--ignore-scripts", updates="."),
    "npm pack": Row(f"{_NPM} --ignore-scripts --pack-destination/", reaches="npm", pattern=_NPM_PACKAGE, updates="."),
    "pnpm fetch": Row(f"{_NPM} --prod --ignore-scripts", reaches="npm", requires="--ignore-scripts", updates="."),
    # Rust
    "cargo fetch": Row(f"{_CARGO} --target=", reaches="crates", updates="."),
    "cargo vendor": Row(f"{_CARGO} --versioned-dirs", kind="target", reaches="crates", updates="."),
    **each("search info", Row("--limit= --registry= -q --quiet", reaches="crates"), under="cargo"),
    **each("metadata tree", Row(_CARGO_QUERY, reaches="crates", reads="Cargo.toml Cargo.lock"), under="cargo"),
    **each("target add, component add, toolchain install", Row(_RUSTUP, reaches="other", updates="."), under="rustup"),
    "rustup check": Row(reaches="other", reads="toolchains"),
    # Go
    **each("download vendor tidy", Row("-x -json", reaches="other", updates="."), under="go mod"),
    "go install": Row("-v -x", reaches="other", pattern=r"\S+@\S+", updates="."),
    **each("list, mod graph, mod why", Row(_GO_LIST, reaches="other", reads="go.mod"), under="go"),
    "go mod verify": Row(reads="go.mod"),
    # Ruby, PHP, Java and .NET
    **each("search info list", Row(_GEM, reaches="other", reads="gems"), under="gem"),
    "gem fetch": Row("-q --quiet -v= --version= --platform= --source@", reaches="other", updates="."),
    "bundle outdated": Row("--parseable --strict", reaches="other", reads="Gemfile Gemfile.lock"),
    **each(
        "show outdated audit search", Row(_COMPOSER, reaches="other", reads="composer.lock vendor"), under="composer"
    ),
    "composer install": Row(
        f"{_COMPOSER} --prefer-dist --no-scripts --no-plugins", reaches="other", requires="--no-scripts", updates="."
    ),
    "mvn": Row(
        "-B --batch-mode -q --quiet -ntp --no-transfer-progress -U -D=(artifact|transitive)=.*",
        reaches="other",
        pattern="dependency:(get|go-offline|resolve)",
        reads="pom.xml",
    ),
    "dotnet restore": Row("--locked-mode --no-cache -v= --verbosity=", kind="files", reaches="other", updates="."),
    # The system's packages
    **each("apt-get apt", Row(f"{_APT} --version", kind="subcommand")),
    **each(
        "apt-get update, apt-get install, apt-get download, apt update, apt install, apt download",
        Row(_APT, reaches="other", pattern=_NAMES, updates="."),
    ),
    **each("policy madison show search depends", Row("-q --names-only", reads="apt-lists"), under="apt-cache"),
    **each("list show search policy", Row("-a --upgradable --installed", reads="apt-lists"), under="apt"),
    "apk": Row("-q --quiet --no-cache --no-progress --version", kind="subcommand"),
    **each(
        "update add fetch",
        Row("-q --quiet -U --update-cache --no-cache --no-progress", reaches="other", pattern=_NAMES, updates="."),
        under="apk",
    ),
    **each("search info policy", Row("-e -v --no-cache", reaches="other", reads="apk-index"), under="apk"),
    **each("dnf yum", Row(_DNF, kind="subcommand")),
    **each(
        "dnf install, dnf makecache, dnf download, yum install, yum makecache",
        Row(_DNF, reaches="other", pattern=_NAMES, updates="."),
    ),
    **each(
        "dnf info, dnf list, dnf search, dnf repoquery, dnf check-update, yum info, yum list, yum check-update",
        Row(_DNF, reaches="other", reads="rpmdb"),
    ),
    **each("info search outdated", Row("--json? --formula --cask -q", reaches="other", reads="Cellar"), under="brew"),
    **each("fetch update", Row("--formula --cask -q --quiet", reaches="other", updates="."), under="brew"),
    # Known only to use the network
    **each("uvx, uv tool, uv run", Row(reaches="pypi", never="can run any code")),
    **each("npx, npm exec, pnpm dlx", Row(reaches="npm", never="can run any code")),
}
