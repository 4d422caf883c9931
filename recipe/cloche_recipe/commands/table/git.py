"""Holds the table's rows for git, and for the clients of GitHub and GitLab."""

from cloche_recipe.commands.table.row import HEADER, Row, each

# The settings that `git -c` may change. Many others name a program to run.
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
# `-F key=@file` would send a file.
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
_REPOSITORY_AND_FOLDER = r"\S+( [^-]\S*)?"  # and no flags for git after them
_GH_DOWNLOAD = "-R= --repo= -p= --pattern= -D/ --dir/"
_GH_RELEASE = f"{_GH_DOWNLOAD} -A= --archive= -O> --output> --clobber"
_GLAB_QUERY = """-R= --repo= -F= --output= -l= --label= --assignee= --author= --reviewer= --milestone= --search= -A
    --all --closed --merged --comments -P= --per-page= --page= --status= -b= --branch= --source-branch=
    --target-branch="""
_GLAB_READS = """mr list, mr view, mr diff, issue list, issue view, ci list, ci get, ci status, release list,
    release view, repo list, repo view, repo search, label list, variable list, variable get, auth status"""

ROWS: dict[str, Row] = {
    # git, with a remote
    "git": Row(f"-C= -c={_GIT_SETTING} --no-pager -P --version", kind="subcommand"),
    "git fetch": Row(_FETCH, reaches="remote", updates=".git"),
    "git clone": Row(_CLONE, kind="clone", reaches="remote", one_way=True),
    "git pull": Row(f"{_GIT_TRANSFER} --ff-only", reaches="remote", requires="--ff-only", updates=".", one_way=True),
    "git ls-remote": Row(_LS_REMOTE, reaches="remote"),
    **each("push, lfs push", Row("-o= --push-option=", reaches="remote", never="writes to the remote"), under="git"),
    "git remote show": Row(reaches="remote", reads=".git"),
    "git remote update": Row("-p --prune", reaches="remote", updates=".git"),
    "git remote prune": Row(reaches="remote", updates=".git"),
    "git lfs fetch": Row("--all --recent -I= --include= -X= --exclude=", reaches="remote", updates=".git"),
    "git lfs pull": Row("-I= --include= -X= --exclude=", reaches="remote", updates="."),
    "git submodule update": Row(_SUBMODULES, reaches="other", updates="."),
    "git archive": Row("--remote= --format= --prefix= -o> --output>", reaches="other", requires="--remote"),
    # git, in the checkout. What moves HEAD changes what an earlier command of the next attempt would act on.
    **each(
        "checkout switch",
        Row("-q --quiet --detach -B= -C=", pattern=_FIXED_REVISION, reads="HEAD", updates=".", one_way=True),
        under="git",
    ),
    **each(
        "reset merge",
        Row(
            "-q --quiet --hard --ff-only",
            requires="--hard --ff-only",
            pattern=_FIXED_REVISION,
            reads="HEAD",
            updates=".",
            one_way=True,
        ),
        under="git",
    ),
    "git init": Row("-q --quiet --bare -b= --initial-branch=", kind="target", updates=".git"),
    "git submodule sync": Row("-q --quiet --recursive", updates=".git"),
    "git remote get-url": Row("--push --all"),
    "git rev-parse": Row("-q --quiet --short? --verify --abbrev-ref --show-toplevel", kind="revisions"),
    **each("merge-base show-ref for-each-ref ls-tree cherry name-rev", Row("*", reads=".git"), under="git"),
    **each("log show rev-list shortlog", Row(_GIT_REPORT, reads=".git"), under="git"),
    **each("cat-file verify-commit verify-tag", Row("-e -p -t -s -v", reads=".git"), under="git"),
    "git diff-tree": Row(f"{_GIT_REPORT} -r --no-commit-id", reads=".git"),
    "git diff": Row(_GIT_REPORT, kind="git diff", reads=".git"),
    **each("status, describe, ls-files, submodule status, lfs ls-files", Row("*", reads="."), under="git"),
    "git branch": Row(f"--show-current -r -a --list {_REFS}", kind="revisions", requires="--show-current -r -a --list"),
    "git tag": Row(f"-l --list {_REFS}", requires="-l --list --contains --merged --points-at", reads=".git"),
    "git config": Row("--get", requires="--get"),
    # GitHub
    "gh": Row("-R= --repo= --version", kind="subcommand"),
    **each(_GH_READS, Row(_GH_QUERY, reaches="github"), under="gh"),
    "gh api": Row(_GH_API, kind="endpoint", reaches="github", pattern=r"\S*"),
    "gh repo clone": Row(kind="clone", reaches="github", pattern=_REPOSITORY_AND_FOLDER, one_way=True),
    "gh release download": Row(_GH_RELEASE, reaches="github", updates=".", collides=True, unless="--clobber"),
    "gh run download": Row(f"{_GH_DOWNLOAD} -n= --name=", reaches="github", updates=".", collides=True),
    "gh attestation verify": Row("-R= --repo= -o= --owner= --format=", kind="files", reaches="github"),
    # GitLab
    **each(_GLAB_READS, Row(_GLAB_QUERY, reaches="other"), under="glab"),
    "glab api": Row("-X=GET --method=GET --paginate -i --include", reaches="other", pattern=r"(?!graphql)\S+"),
}
