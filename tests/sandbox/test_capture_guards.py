"""The small checks in capturing and reviewing a run's commits. A copy of the checkout stands for the sandbox's."""

import hashlib
import stat
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from cloche_sandbox.changes.model.change_set import Change, ChangeSet
from cloche_sandbox.changes.model.history import Move, Stashed
from cloche_sandbox.changes.model.nodes import Blobs, Node
from cloche_sandbox.changes.repos import capture, evidence, reversing, signing, start, store
from cloche_sandbox.changes.repos.update import Update
from cloche_sandbox.changes.review import commits, lfs, patch, secrets, uncommitted, versions
from cloche_sandbox.changes.review.screen import Screen, text_digest
from cloche_sandbox.changes.review.versions import Compared, FileDiff, Version
from cloche_sandbox.core.git import Git
from cloche_sandbox.core.redaction import file_cutter
from cloche_sandbox.core.repository import repository_at
from cloche_sandbox.workspace.areas import Area
from cloche_sandbox.workspace.hiding.scanning import Scan
from tests.support.programs import require
from tests.support.project import snapshot

SECRET = "M4deUp-value-1234"
LATER = "2100-01-01T00:00:00+00:00"
EARLIER = "2000-01-01T00:00:00+00:00"
COMMIT = "echo {0} > {0}; git add {0}; git commit -qm {0}".format


class Run:
    """Runs a script in a copy of the project, and captures what it did as the end of a run does."""

    def __init__(self, project):
        self.project = project
        self.copy = project.base / "copy"
        self.git = Git(project.env, [])
        self.blobs = Blobs(project.base)
        self.blobs.path.touch()
        self.record = SimpleNamespace(folder=project.base)
        self.starts = start.Starts(self.record, self.git)
        project.sh(f"git init -q --template=; {COMMIT('file')}")
        self.place = repository_at(project.dir)
        self.areas = [Area(self.place.top, "workspace", self.place.top, self.place)]
        self.scans = [Scan([], {}, [""], {})]

    def __call__(self, script, *, meanwhile="true", is_resumed=False):
        """What the user does `meanwhile` shows through in the copy. Returns the history, if there is one."""
        self.starts.note(self.areas, self.scans, is_resumed=is_resumed)
        self.project.sh(f"{meanwhile}; cp -a . ../copy; cd ../copy; {script}")
        before = snapshot(self.project.dir)
        after = snapshot(self.copy)
        self.frozen = ChangeSet(self.areas, [], [], [])
        for path in sorted({*before, *after}):
            if before.get(path) != after.get(path):
                changes = self.frozen.private if ".git" in path.split("/") else self.frozen.changes
                changes.append(Change(0, path, self._node(self.project.dir / path), self._node(self.copy / path)))
        inside = evidence.Inside(self._ask, lambda *question: self.stored(self._ask(*question)))
        self.frozen.git.extend(capture.capture(self.frozen, self.scans, self.blobs, self.starts, inside, self.git))
        return next(iter(self.frozen.git), None)

    def _ask(self, folder, arguments, stdin):
        if not folder.startswith(self.place.top):
            return None
        folder = folder.replace(self.place.top, str(self.copy))
        done = subprocess.run(["git", *arguments], input=stdin, cwd=folder, env=self.project.env, capture_output=True)
        return None if done.returncode else done.stdout

    def _node(self, path):
        if path.is_file():
            return self.stored(path.read_bytes(), stat.S_IMODE(path.stat().st_mode))
        return Node("dir", 0o755) if path.is_dir() else None

    def stored(self, data, mode=0o644):
        with self.blobs.path.open("ab") as file:
            offset = file.tell()
            file.write(data)
        return Node("file", mode, hashlib.sha256(data).hexdigest(), len(data), offset)

    @contextmanager
    def work(self, started_at=EARLIER, **options):
        (history,) = self.frozen.git
        with store.opened(history, self.blobs, self.git) as objects:
            yield commits.read(objects, self.frozen, started_at, **options)

    def still_shown(self):
        """Lists the paths whose changes the review shows beside the commits."""
        files = [versions.of_change(change, change.path) for change in self.frozen.changes]
        with self.work() as work:
            return [diff.path for diff in uncommitted.remainder(files, [work], self.frozen, self.blobs).files]


@pytest.fixture
def run(project):
    return Run(project)


def screen(noted=None, *, is_terminal=False, **environ):
    state = SimpleNamespace(secret_variables=["KEY"], secret_context=[], salt="salt", secrets_in_git=noted or {})
    return Screen(state, environ, is_terminal=is_terminal)


def test_a_resumed_run_keeps_the_start_of_what_it_wrote(run):
    first = run.project.sh("git rev-parse HEAD")
    run(COMMIT("runs"))
    run.project.sh(COMMIT("mine"))
    run.starts.note(run.areas, run.scans, is_resumed=True)
    assert run.starts.of(run.place).refs == {"refs/heads/main": first}
    assert not run.starts.index_of(run.place).entries({"mine"})["mine"].stages


def test_a_run_whose_start_is_not_whole_deletes_no_branch_or_stash(run):
    run.project.sh("git branch spare; echo x > file; git stash -q")
    history = run("git branch -qD spare; git stash clear; git branch new", is_resumed=True)
    assert (list(history.refs), history.stash.has_changed) == (["refs/heads/new"], False)


def test_the_users_own_work_that_shows_through_is_not_the_runs(run):
    mine = "git switch -qc mine; echo x > file; git stash push -qm mine"
    history = run("git branch new; echo y > file; git stash push -qm runs; git pack-refs --all", meanwhile=mine)
    (checkout,) = history.checkouts
    assert list(history.refs) == ["refs/heads/new"]
    assert [stash.message for stash in history.stash.new] == ["On mine: runs"]
    assert checkout.head.old == checkout.head.new


def test_an_upstream_is_a_ref_and_replaces_none_of_the_users(run):
    run.project.sh("git config branch.main.remote .; git config branch.main.merge refs/heads/mine")
    history = run(
        """git branch good; git branch bad
        for name in main good bad; do git config branch.$name.remote .; git config branch.$name.merge refs/heads/x; done
        git config branch.bad.merge --upload-pack=x"""
    )
    assert sorted(history.upstreams) == ["branch.good.merge", "branch.good.remote"]


def test_a_large_or_malformed_file_of_a_merge_does_not_come_back(run, monkeypatch):
    monkeypatch.setattr(evidence, "MAX_STATE_BYTES", 100)
    history = run("cd .git; seq 100 > MERGE_MSG; printf other > MERGE_MODE; echo short > SQUASH_MSG")
    assert [list(checkout.files) for checkout in history.checkouts] == [["SQUASH_MSG"]]


def test_a_rebase_that_the_run_took_further_loses_none_of_its_files(run):
    run.project.sh("mkdir .git/rebase-merge; echo text > .git/rebase-merge/done")
    history = run("git branch new; rm -r .git/rebase-merge; mkdir -p .git/rebase-apply")
    assert [checkout.files for checkout in history.checkouts] == [{}]


def test_an_index_that_cannot_be_read_unstages_nothing(run):
    history = run("git branch new; echo broken > .git/index")
    assert [checkout.staged for checkout in history.checkouts] == [{}]
    assert "could not be read" in "".join(history.notes)


def test_the_repositories_that_a_run_makes_are_bounded(run, monkeypatch):
    monkeypatch.setattr(capture, "MAX_CHECKOUTS", 1)
    run("git init -q --template= a; git init -q --template= b")
    assert [history.top for history in run.frozen.git] == [f"{run.place.top}/a"]


def test_a_repository_in_a_mount_gets_no_history(run):
    run.project.sh("git worktree add -q ../side")
    side = str(run.project.base / "side")
    mounted = [Area(side, "workspace", side), Area(run.place.top, "mount", run.place.top)]
    assert start.repositories(mounted, run.scans * 2) == []


def test_an_edit_of_the_users_that_a_commit_overwrites_is_shown(run):
    run.project.sh("echo mine > file")
    run(f"echo runs > file; git add file; {COMMIT('new')}")
    assert run.still_shown() == ["file"]


def test_permissions_that_a_commit_cannot_show_are_shown(run):
    run(f"echo runs > file; chmod 666 file; git add file; {COMMIT('new')}")
    assert run.still_shown() == ["file"]


def test_a_pointer_to_content_that_nobody_saw_does_not_stand_for_a_file(run):
    run.project.write({"../pointer": lfs.pointer(hashlib.sha256(b"unseen\n").hexdigest(), 7)})
    run("cp ../pointer big; git add big; git commit -qm big; echo unseen > big")
    assert run.still_shown() == ["big"]


def test_an_lfs_object_that_nothing_points_to_is_shown(run):
    name = hashlib.sha256(b"unseen\n").hexdigest()
    path = f".git/{store.lfs_path(name)}"
    run(f"git branch new; mkdir -p $(dirname {path}); echo unseen > {path}")
    with run.work() as work:
        assert [diff.path for diff in work.lfs] == [name]


def test_an_lfs_object_of_the_users_counts_only_if_it_is_what_its_name_says(run):
    name = hashlib.sha256(b"honest").hexdigest()
    known = lfs.Known(run("git branch new"), run.frozen)
    for content, is_found in (("honest", True), ("forged", False)):
        run.project.write({f".git/{store.lfs_path(name)}": content})
        assert bool(known.version(name)) == is_found


def test_commits_made_since_the_run_began_are_never_folded(run, monkeypatch):
    monkeypatch.setattr(commits, "MAX_FETCHED_COMMITS", 0)
    run("git update-ref refs/remotes/origin/x $(git commit-tree -m x -p HEAD HEAD^{tree})")
    for started_at, folded in ((LATER, 1), (EARLIER, 0)):
        with run.work(started_at, was_online=True) as work:
            assert work.folded == folded


def test_a_secret_is_noted_wherever_git_can_keep_it(run):
    history = run(
        f"""touch path-{SECRET}; git add .; GIT_AUTHOR_NAME=a-{SECRET} GIT_COMMITTER_NAME=c-{SECRET} git commit -qm x
        git config branch.main.remote .; git config branch.main.merge refs/heads/up-{SECRET}
        echo x > file; git stash push -qm {SECRET}"""
    )
    (stash,) = history.stash.new
    stashes = history.stash._replace(new=[Stashed(stash.commit, f"stash {SECRET}")])
    frozen = run.frozen._replace(git=[history._replace(stash=stashes)])
    state = SimpleNamespace(secrets_in_git={"from before a resume": ["KEY"]}, started_at=EARLIER)
    noted = secrets.secrets_in_git(frozen, run.record, state, file_cutter({"KEY": SECRET}, "salt"), run.git)
    people = [f"{role}-{SECRET} <tess@example.invalid>" for role in "ac"]
    texts = [*people, f"path-{SECRET}", f"refs/heads/up-{SECRET}", f"stash {SECRET}"]
    assert {"from before a resume", *map(text_digest, texts)} <= noted.keys()


@pytest.mark.parametrize("noted", ["old", "new", text_digest("path")])
def test_a_patch_is_withheld_for_a_secret_in_either_side_or_in_its_path(noted):
    diff = FileDiff("path", Version("100644", "old", 1), Version("100644", "new", 1))
    assert screen({noted: ["KEY"]}).withholds(Compared(diff, None, b"")) == "KEY"


@pytest.mark.parametrize(("path", "old", "new"), [(SECRET, "a", "b"), ("path", SECRET, "b"), ("path", "a", SECRET)])
def test_a_secret_that_was_not_noted_is_withheld_while_its_value_is_known(path, old, new):
    compared = Compared(FileDiff(path, None, None), versions.Texts(old.encode(), new.encode()), b"")
    assert screen(KEY=SECRET).withholds(compared) == "KEY"


def test_the_name_of_a_withheld_file_stays_on_one_line():
    compared = Compared(FileDiff("a\ndiff --git", None, None, ("KEY",)), None, b"")
    assert screen().patch(compared).count(b"\n") == 1


def test_a_path_in_a_patch_gives_no_command_to_a_ci_runner():
    diff = FileDiff('##[error]"\u202e', None, Version("100644", "id", 0))
    shown = patch.readable(Compared(diff, versions.Texts(b"", b""), b""))
    assert rb'"b/\043\043[error]\042\342\200\256"' in shown


def test_a_very_large_file_is_not_read_for_its_patch(run, monkeypatch):
    monkeypatch.setattr(versions, "MAX_TEXT_BYTES", 4)
    diffs = [FileDiff("f", None, versions.frozen_version(run.stored(data))) for data in (b"four", b"five!")]
    assert [bool(each.texts) for each in versions.compare(diffs, run.blobs, run.git)] == [True, False]


def test_signing_keeps_people_and_dates_and_renames_all_that_names_a_commit(run):
    run.project.sh(
        f"""{require("ssh-keygen")} -qt ed25519 -N '' -f ~/key; git config --global gpg.format ssh
        git config --global user.signingKey ~/key"""
    )
    run(
        """git switch -qc side; GIT_AUTHOR_NAME=Ann git commit -q --allow-empty -m side --date '@1000 +0530'
        git switch -q --detach main; git commit -q --allow-empty -m off; git merge -q --no-ff --no-commit side
        git update-ref CHERRY_PICK_HEAD side; git notes add -m note main"""
    )
    run.project.sh("git config commit.gpgSign true")
    with run.work() as work:
        unsigned = work.store.history
        signed = signing.sign(work.store, set).history
        side = signed.refs["refs/heads/side"].new
        content = work.store.run("cat-file", "commit", side)
    (checkout,) = signed.checkouts
    assert b"gpgsig" in content and b"author Ann <tess@example.invalid> 1000 +0530" in content
    assert checkout.unfinished() == [side, side]
    assert checkout.head.new == checkout.commit and checkout.commit not in unsigned.tips()
    assert signed.refs["refs/notes/commits"] == unsigned.refs["refs/notes/commits"]


def test_a_tag_or_a_note_that_the_user_has_moved_stops_an_undo(run):
    names = ["refs/tags/v1", "refs/notes/commits"]
    run.project.sh("git tag v1; git notes add -m mine")
    applied = Update(run.place, refs=dict.fromkeys(names, Move("", "a" * 40)))
    assert reversing.reversal([applied], [], [], run.git).obstacles == names
