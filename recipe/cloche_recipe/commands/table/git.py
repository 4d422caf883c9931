"""The table's rows for git, and for the clients of GitHub and GitLab."""

from cloche_recipe.commands.table.row import HEADER, Known, each

_GIT_SETTING = r"(http\.\S*|protocol\.version|advice\.\w+|color\.\w+|safe\.directory|core\.quotepath)=.*"
_GIT_TRANSFER = "-q --quiet -v --verbose --progress --no-progress --depth= --shallow-since= --filter= --tags --no-tags"
_GIT_REPORT = """-NUM -n= -p -s -q -z -w -e -M -U? --max-count= --oneline --format? --pretty? --stat? --shortstat
    --numstat --name-only --name-status --quiet --exit-code --cached --staged --no-merges --merges --first-parent
    --reverse --graph --decorate? --no-decorate --all --since= --until= --after= --before= --author= --grep= --date=
    --count --left-right --left-only --right-only --cherry-pick --no-color --color? --diff-filter= --no-patch --patch
    --abbrev-commit --check --summary --unified? --merge-base --no-renames --follow --tags --branches --remotes"""
_FETCH = f"""{_GIT_TRANSFER} --all -p --prune -P --prune-tags -t -n -f --force -j= --jobs= --recurse-submodules?
    --no-recurse-submodules --multiple --atomic --dry-run --no-write-fetch-head"""
_CLONE = f"""{_GIT_TRANSFER} -b= --branch= --single-branch --no-single-branch --bare --mirror -n --no-checkout --sparse
    --recurse-submodules? --shallow-submodules"""
_REFS = "--sort= --format= --contains --merged --no-merged --points-at"
_LS_REMOTE = "-q --quiet -h --heads --branches -t --tags --refs --symref --exit-code --sort="
_SUBMODULES = "--init --recursive --depth= -j= --jobs= -q --quiet --recommend-shallow --single-branch"
# A name that means the same wherever HEAD is. A value from outside the script could be `HEAD~1`.
_FIXED_REVISION = r"(?!HEAD|ORIG_HEAD)\w[\w./-]*(\$\{\w+\}[\w./-]*)*"
_GH_API = f"""-X=GET|HEAD --method=GET|HEAD -H={HEADER} --header={HEADER} -q= --jq= -t= --template= --paginate --slurp
    --cache= -i --include --silent --hostname@ -f= --raw-field= -F=[^@]* --field=[^@]*"""
_GH_QUERY = """-R= --repo= --json= -q= --jq= -t= --template= -L= --limit= -s= --state= -l= --label= -A= --author= -a=
    --assignee= -S= --search= -B= --base= -H= --head= --milestone= --branch= -b= --workflow= --status= --event=
    --commit= --user= --owner= --sort= --order= --language= --topic= --visibility= --draft --all --source --no-archived
    --exclude-drafts --exclude-pre-releases -c --comments --name-only --patch --color= --required --watch --fail-fast
    --interval= --log --log-failed --job= --exit-status --yaml --raw --created= --updated= --merged --mention= --app=
    --attempt= --verbose --archived --fork --ref= --key= --env= --org= --filename= --extension= --stars= --match=
    --review= --review-requested= --involves= --hostname= --format= --files"""
_GH_READS = """pr list, pr status, pr view, pr diff, pr checks, issue list, issue status, issue view, repo list,
    repo view, run list, run view, run watch, release list, release view, workflow list, workflow view, label list,
    gist list, gist view, search issues, search prs, search repos, search code, search commits, auth status, status,
    cache list, secret list, variable list, variable get, ruleset list, ruleset view, org list, project list,
    project view, project item-list, project field-list, repo deploy-key list, ssh-key list, gpg-key list"""
_GH_DOWNLOAD = "-R= --repo= -p= --pattern= -D/ --dir/"
_GH_RELEASE = f"{_GH_DOWNLOAD} -A= --archive= -O> --output> --clobber"
_GLAB_QUERY = """-R= --repo= -F= --output= -l= --label= --assignee= --author= --reviewer= --milestone= --search= -A
    --all --closed --merged --comments -P= --per-page= --page= --status= -b= --branch= --source-branch=
    --target-branch="""
_GLAB_READS = """mr list, mr view, mr diff, issue list, issue view, ci list, ci get, ci status, release list,
    release view, repo list, repo view, repo search, label list, variable list, variable get, auth status"""

ROWS: dict[str, Known] = {
    # git, with a remote
    "git": Known(f"-C= -c={_GIT_SETTING} --no-pager -P --version", "subcommand"),
    "git fetch": Known(_FETCH, reaches="remote", updates=".git"),
    "git clone": Known(_CLONE, "clone", "remote", one_way=True),
    "git pull": Known(f"{_GIT_TRANSFER} --ff-only", reaches="remote", needs="--ff-only", updates=".", one_way=True),
    "git ls-remote": Known(_LS_REMOTE, reaches="remote"),
    **each("push, lfs push", Known("-o= --push-option=", reaches="remote", never="writes to the remote"), "git"),
    "git remote show": Known(reaches="remote", reads=".git"),
    "git remote update": Known("-p --prune", reaches="remote", updates=".git"),
    "git remote prune": Known(reaches="remote", updates=".git"),
    "git lfs fetch": Known("--all --recent -I= --include= -X= --exclude=", reaches="remote", updates=".git"),
    "git lfs pull": Known("-I= --include= -X= --exclude=", reaches="remote", updates="."),
    "git submodule update": Known(_SUBMODULES, reaches="other", updates="."),
    "git archive": Known("--remote= --format= --prefix= -o> --output>", reaches="other", needs="--remote"),
    # git, in the checkout. What moves HEAD changes what an earlier command of the next attempt would act on.
    **each(
        "checkout switch",
        Known("-q --quiet --detach -B= -C=", pattern=_FIXED_REVISION, reads="HEAD", updates=".", one_way=True),
        "git",
    ),
    **each(
        "reset merge",
        Known(
            "-q --quiet --hard --ff-only",
            needs="--hard --ff-only",
            pattern=_FIXED_REVISION,
            reads="HEAD",
            updates=".",
            one_way=True,
        ),
        "git",
    ),
    "git init": Known("-q --quiet --bare -b= --initial-branch=", "target", updates=".git"),
    "git submodule sync": Known("-q --quiet --recursive", updates=".git"),
    "git remote get-url": Known("--push --all"),
    "git rev-parse": Known("-q --quiet --short? --verify --abbrev-ref --show-toplevel", "revisions"),
    **each("merge-base show-ref for-each-ref ls-tree cherry name-rev", Known("*", reads=".git"), "git"),
    **each("log show rev-list shortlog", Known(_GIT_REPORT, reads=".git"), "git"),
    **each("cat-file verify-commit verify-tag", Known("-e -p -t -s -v", reads=".git"), "git"),
    "git diff-tree": Known(f"{_GIT_REPORT} -r --no-commit-id", reads=".git"),
    "git diff": Known(_GIT_REPORT, "changes", reads=".git"),
    **each("status, describe, ls-files, submodule status, lfs ls-files", Known("*", reads="."), "git"),
    "git branch": Known(f"--show-current -r -a --list {_REFS}", "revisions", needs="--show-current -r -a --list"),
    "git tag": Known(f"-l --list {_REFS}", needs="-l --list --contains --merged --points-at", reads=".git"),
    "git config": Known("--get", needs="--get"),
    # GitHub
    "gh": Known("-R= --repo= --version", "subcommand"),
    **each(_GH_READS, Known(_GH_QUERY, reaches="github"), "gh"),
    "gh api": Known(_GH_API, "endpoint", "github", pattern=r"\S*"),
    "gh repo clone": Known("", "clone", "github", pattern=r"\S+( [^-]\S*)?", one_way=True),
    "gh release download": Known(_GH_RELEASE, reaches="github", updates=".", collides=True, unless="--clobber"),
    "gh run download": Known(f"{_GH_DOWNLOAD} -n= --name=", reaches="github", updates=".", collides=True),
    "gh attestation verify": Known("-R= --repo= -o= --owner= --format=", "files", "github"),
    # GitLab
    **each(_GLAB_READS, Known(_GLAB_QUERY, reaches="other"), "glab"),
    "glab api": Known("-X=GET --method=GET --paginate -i --include", reaches="other", pattern=r"(?!graphql)\S+"),
}
