"""The table's rows for package managers: their queries, their downloads, and installs that run no project code."""

from cloche_recipe.commands.table.row import Known, each

_PIP = """-q --quiet -v --verbose -i@ --index-url@ --extra-index-url@ -f@ --find-links@ --trusted-host= --pre
    --no-cache-dir --disable-pip-version-check --no-input --retries= --timeout= --cert< -r< --requirement< -c<
    --constraint< --no-deps --only-binary= --no-binary= --platform= --prefer-binary --python-version= --abi=
    --implementation= --require-hashes --progress-bar= --no-color --isolated --json"""
_PIP_INSTALL = f"""{_PIP} -U --upgrade --user --system -t/ --target/ --break-system-packages --root-user-action=
    --no-warn-script-location --no-compile --dry-run"""
_PUBLISHED = r"(?!(.* )?([./~]|file:|[\w-]+/)).*"  # a local project's build code could do anything
_NPM = "--json --silent -s --quiet --registry@ --loglevel= --no-progress --parseable --long --prefer-online"
_NPM_INSTALL = f"""{_NPM} --ignore-scripts --no-audit --no-fund --omit= --include= --frozen-lockfile --prefer-offline
    --production --prod --legacy-peer-deps --package-lock-only --no-save --non-interactive -g --global"""
_NPM_REPORT = f"{_NPM} --audit-level= --level= --omit= --production --prod --all --depth="
_NPM_READS = """npm view, npm v, npm info, npm show, npm search, npm ping, npm whoami, npm dist-tag ls, npm owner ls,
    pnpm view, pnpm info, yarn info, yarn npm info"""
_NPM_REPORTS = "npm audit, npm outdated, pnpm audit, pnpm outdated, yarn audit, yarn outdated, yarn npm audit"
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

ROWS: dict[str, Known] = {
    # Python
    **each("pip uv", Known("-q --quiet --disable-pip-version-check --no-cache-dir --version", "subcommand")),
    "pip download": Known(f"{_PIP} -d/ --dest/", reaches="pypi", pattern=_PUBLISHED, updates="."),
    **each("pip install, uv pip install", Known(_PIP_INSTALL, reaches="pypi", pattern=_PUBLISHED, updates=".")),
    "pip index": Known(_PIP, reaches="pypi"),
    "pip list": Known("--format= -o --outdated", reads="site-packages"),
    **each("pip show, pip freeze, pip check, uv pip list, uv pip freeze", Known("--format=", reads="site-packages")),
    "uv python install": Known("-q --quiet", reaches="other", updates="."),
    **each("conda search, mamba search", Known("-c= --channel= --json --info --override-channels", reaches="other")),
    # JavaScript
    **each("npm pnpm yarn", Known(f"{_NPM} --version", "subcommand")),
    **each(_NPM_READS, Known(_NPM, reaches="npm")),
    **each(_NPM_REPORTS, Known(_NPM_REPORT, reaches="npm", pattern="", reads="package.json node_modules")),
    "npm ls": Known(_NPM_REPORT, reads="node_modules"),
    # Without --ignore-scripts these run the project's own scripts, as `npm pack` does without a published name.
    "npm install": Known(_NPM_INSTALL, reaches="npm", needs="--ignore-scripts", updates="."),
    "npm pack": Known(
        f"{_NPM} --ignore-scripts --pack-destination/", reaches="npm", pattern=r"(@[\w.-]+/)?\w[^\s/:]*", updates="."
    ),
    "pnpm fetch": Known(f"{_NPM} --prod --ignore-scripts", reaches="npm", needs="--ignore-scripts", updates="."),
    # Rust
    "cargo fetch": Known(f"{_CARGO} --target=", reaches="crates", updates="."),
    "cargo vendor": Known(f"{_CARGO} --versioned-dirs", "target", "crates", updates="."),
    **each("search info", Known("--limit= --registry= -q --quiet", reaches="crates"), "cargo"),
    **each("metadata tree", Known(_CARGO_QUERY, reaches="crates", reads="Cargo.toml Cargo.lock"), "cargo"),
    **each("target add, component add, toolchain install", Known(_RUSTUP, reaches="other", updates="."), "rustup"),
    "rustup check": Known(reaches="other", reads="toolchains"),
    # Go
    **each("download vendor tidy", Known("-x -json", reaches="other", updates="."), "go mod"),
    "go install": Known("-v -x", reaches="other", pattern=r"\S+@\S+", updates="."),
    **each("list, mod graph, mod why", Known(_GO_LIST, reaches="other", reads="go.mod"), "go"),
    "go mod verify": Known(reads="go.mod"),
    # Ruby, PHP, Java and .NET
    **each("search info list", Known(_GEM, reaches="other", reads="gems"), "gem"),
    "gem fetch": Known("-q --quiet -v= --version= --platform= --source@", reaches="other", updates="."),
    "bundle outdated": Known("--parseable --strict", reaches="other", reads="Gemfile Gemfile.lock"),
    **each("show outdated audit search", Known(_COMPOSER, reaches="other", reads="composer.lock vendor"), "composer"),
    "composer install": Known(
        f"{_COMPOSER} --prefer-dist --no-scripts --no-plugins", reaches="other", needs="--no-scripts", updates="."
    ),
    "mvn": Known(
        "-B --batch-mode -q --quiet -ntp --no-transfer-progress -U -D=(artifact|transitive)=.*",
        reaches="other",
        pattern="dependency:(get|go-offline|resolve)",
        reads="pom.xml",
    ),
    "dotnet restore": Known("--locked-mode --no-cache -v= --verbosity=", "files", "other", updates="."),
    # The system's packages
    **each("apt-get apt", Known(f"{_APT} --version", "subcommand")),
    **each(
        "apt-get update, apt-get install, apt-get download, apt update, apt install, apt download",
        Known(_APT, reaches="other", pattern=_NAMES, updates="."),
    ),
    **each("policy madison show search depends", Known("-q --names-only", reads="apt-lists"), "apt-cache"),
    **each("list show search policy", Known("-a --upgradable --installed", reads="apt-lists"), "apt"),
    "apk": Known("-q --quiet --no-cache --no-progress --version", "subcommand"),
    **each(
        "update add fetch",
        Known("-q --quiet -U --update-cache --no-cache --no-progress", reaches="other", pattern=_NAMES, updates="."),
        "apk",
    ),
    **each("search info policy", Known("-e -v --no-cache", reaches="other", reads="apk-index"), "apk"),
    **each("dnf yum", Known(_DNF, "subcommand")),
    **each(
        "dnf install, dnf makecache, dnf download, yum install, yum makecache",
        Known(_DNF, reaches="other", pattern=_NAMES, updates="."),
    ),
    **each(
        "dnf info, dnf list, dnf search, dnf repoquery, dnf check-update, yum info, yum list, yum check-update",
        Known(_DNF, reaches="other", reads="rpmdb"),
    ),
    **each("info search outdated", Known("--json? --formula --cask -q", reaches="other", reads="Cellar"), "brew"),
    **each("fetch update", Known("--formula --cask -q --quiet", reaches="other", updates="."), "brew"),
    # Known only to use the network
    **each("uvx, uv tool, uv run", Known(reaches="pypi", never="can run any code")),
    **each("npx, npm exec, pnpm dlx", Known(reaches="npm", never="can run any code")),
}
