"""What a checkout looks like to its user, for comparing an applied run with a direct one."""

from tests.support.project import snapshot

# Trees and messages, not commit ids, which have the time in them.
_STATE = """
    git for-each-ref --format='%(refname) %(tree) %(*tree) %(subject) %(upstream)' refs/heads refs/tags refs/remotes
    git stash list --format='%T %gs' | sed -E 's/: [0-9a-f]{7,} /: /'
    git worktree list --porcelain | sed -n 's/^worktree //p' | sort | while read -r top; do (
        cd "$top"
        git symbolic-ref -q HEAD || git rev-parse HEAD^{tree}
        git status --porcelain=v2 --untracked-files=all
        git ls-files -s -v
        git log --format=%T | sort
        for name in MERGE_HEAD CHERRY_PICK_HEAD; do git rev-parse -q --verify "$name^{tree}" || true; done
    ) done
"""


def git_state(project, top):
    files = sorted(snapshot(top, skip=(".git",)).items())
    return "\n".join([project.sh(_STATE, cwd=top), *map(str, files)])


def every_blob(project, top):
    """All that any ref or stash reaches."""
    listed = project.sh("git rev-list --objects --filter=object:type=blob --all $(git stash list --format=%H)", cwd=top)
    return {line.split()[0] for line in listed.splitlines() if " " in line.strip()}
