"""The small checks on the way from what a run did in git to the repository of the user."""

import hashlib
import os
from contextlib import contextmanager

import pytest

from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.changes.model.history import Checkout, Entry, FileMove, History, Move, Staged, Stashed, StashMove
from cloche_sandbox.changes.model.nodes import Blobs, Node
from cloche_sandbox.changes.repos import locks, made, plan, reading, store, update, writing
from cloche_sandbox.changes.repos.evidence import Inside
from cloche_sandbox.changes.repos.update import Update
from cloche_sandbox.core.git import Git, GitError
from cloche_sandbox.core.repository import repository_at

ID = "a" * 40
MAIN = "refs/heads/main"
TOPIC = "refs/heads/topic"


class Repo:
    """The user's checkout, with main at `second`. It also has `third`, which follows that, and a sibling, `other`."""

    def __init__(self, project):
        self.project = project
        self.sh = project.sh
        self.first, self.second, self.third, self.other, self.blob = self.sh(
            """git init -q; echo text > file; git add file; tree=$(git write-tree)
            a=$(git commit-tree -m a $tree); b=$(git commit-tree -m b -p $a $tree); git update-ref HEAD $b
            echo $a $b; git commit-tree -m c -p $b $tree; git commit-tree -m d -p $a $tree; git rev-parse :file"""
        ).split()
        self.place = repository_at(project.dir)
        self.git = Git(project.env, [])
        self.entry = Entry((f"100644 {self.blob} 0",))

    def history(self, refs=None, head=None, **fields):
        checkout = Checkout(self.place.top, self.place, Move(MAIN, MAIN), self.second)
        if head:
            checkout = checkout._replace(head=head, commit=head.new)
        return History(self.place, refs or {}, [checkout], None, **{"had": [self.second], **fields})

    def plan(self, history):
        store.initialise(self.project.base / "store", history)
        objects = store.ObjectStore(history, self.project.base / "store", self.git)
        return plan.plan(history, objects, "run", lambda _: True)

    @contextmanager
    def opened(self, history, packed=()):
        """Opens a history whose pack has just these objects of `../run`."""
        self.sh(f"git init -q ../run; printf '{''.join(f'{each}@' for each in packed)}' | tr @ '\\n' > ../ids")
        self.sh("git -C ../run pack-objects --stdout -q < ../ids > ../blobs")
        pack = (self.project.base / "blobs").read_bytes()
        node = Node("file", 0o644, hashlib.sha256(pack).hexdigest(), len(pack))
        with store.opened(history._replace(pack=node), Blobs(self.project.base), self.git) as objects:
            yield objects

    def put(self, change):
        with update.locked([change], "run", self.git):
            update.put(change, self.git)


@pytest.fixture
def repo(project):
    return Repo(project)


def answering(text):
    return lambda *_arguments, **_options: os.fsencode(text)


@pytest.mark.parametrize("name", ["../../config", "a.lock", "a/.b", "a//b", "a@{1}", "a\x1b", "a b", "a/", "a" * 1000])
def test_a_name_that_no_ref_can_have_is_dropped(name):
    assert reading.refs(answering(f"{ID} refs/heads/{name} \n{ID} {MAIN} \n")) == {MAIN: ID}
    assert reading.head(answering(f"refs/heads/{name}\n")) == ""


def test_a_head_can_only_name_a_branch():
    assert reading.head(answering("refs/replace/x\n")) == ""


def test_a_stashs_message_is_short_and_fit_for_a_command_line():
    found = reading.stashes(answering(f"{ID} {'m' * 5000}\n{ID} a\0b\n--all x\n"))
    assert found == [Stashed(ID, "m" * reading.MAX_STASH_MESSAGE)]


@pytest.mark.parametrize("stage", [f"040000 {ID} 0", f"104755 {ID} 0", "100644 HEAD 0", f"100644 {ID} 4"])
def test_a_malformed_entry_of_an_index_is_dropped(stage):
    assert reading.Index(f"H {stage}\tfile\0".encode()).entries({"file"}) == {"file": Entry()}


@pytest.mark.parametrize("printed", [".git\n", ".git\n.git\n.git\n", ".git\n.g\0it\n"])
def test_a_malformed_answer_names_no_repository(printed):
    assert Inside(answering(printed), None).repository_at("/top") is None


def test_gits_state_is_not_read_through_a_link(project):
    project.sh("ln -s ~/.gitconfig MERGE_MSG")
    assert reading.read_state(f"{project.dir}/MERGE_MSG") is None


def test_a_lock_that_git_takes_at_the_last_moment_is_not_taken_over(tmp_path, monkeypatch):
    lock = tmp_path / "index.lock"
    monkeypatch.setattr(locks, "wait_until_free", lambda _: lock.write_text("git's"))
    with pytest.raises(ClocheError, match="git is at work"):
        locks.take(str(lock), "run")
    assert lock.read_text() == "git's"


def test_only_the_runs_own_lock_is_released(repo):
    lock = f"{repo.place.git_dir}/index.lock"
    locks.take(lock, "another run")
    update.release(repo.place, "run")
    assert os.path.exists(lock)


def test_nothing_is_written_while_git_holds_the_config_or_the_packed_refs(repo, monkeypatch):
    monkeypatch.setattr(locks, "LOCK_SECONDS", 0)
    repo.sh("touch .git/config.lock .git/packed-refs.lock")
    for fields in ({"config": {"branch.main.remote": Move("", ".")}}, {"refs": {MAIN: Move(repo.second, "")}}):
        with pytest.raises(ClocheError, match="git is at work"):
            repo.put(Update(repo.place, **fields))


def test_a_ref_is_written_only_over_the_value_that_was_planned_for(repo):
    for move in (Move(repo.first, repo.third), Move(repo.first, ""), Move("", repo.third)):
        with pytest.raises(GitError):
            writing.put_refs(repo.place, {MAIN: move}, repo.git)
    assert repo.sh("git rev-parse main") == repo.second


def test_a_ref_that_names_another_does_not_move_it(repo):
    repo.sh(f"git symbolic-ref {TOPIC} {MAIN}")
    writing.put_refs(repo.place, {TOPIC: Move(repo.second, repo.third)}, repo.git)
    writing.put_head(repo.place, repo.other, repo.git)
    assert repo.sh("git rev-parse main") == repo.second


def test_what_moved_after_the_plan_stops_the_update(repo):
    for fields in (
        {"refs": {MAIN: Move(repo.first, repo.third)}},
        {"head": Move(TOPIC, repo.third)},
        {"staged": {"file": Staged(Entry(), Entry())}},
    ):
        with pytest.raises(ClocheError, match="changed in git just now"):
            repo.put(Update(repo.place, **fields))


def test_no_ref_setting_or_state_is_written_through_a_link(repo):
    repo.sh(
        """mkdir ../outside; for name in refs/notes logs/refs/tags sequencer; do ln -s $PWD/../outside .git/$name; done
        mv .git/config ../config; ln -s $PWD/../config .git/config"""
    )
    for fields in (
        {"refs": {"refs/notes/x": Move("", repo.third)}},
        {"refs": {"refs/tags/x": Move("", repo.third)}},
        {"files": {"sequencer/todo": FileMove("text", None)}},
        {"config": {"branch.main.remote": Move("", ".")}},
    ):
        with pytest.raises(ClocheError, match="is a link"):
            repo.put(Update(repo.place, **fields))


def test_a_message_or_an_upstream_that_the_user_has_set_since_stays(repo):
    repo.sh("echo mine > .git/MERGE_MSG; git config branch.main.remote mine")
    change = Update(repo.place, files={"MERGE_MSG": FileMove(None, "x")}, config={"branch.main.remote": Move("", ".")})
    assert update.where_unchanged(change, repo.git).is_empty


def test_a_stash_that_the_user_has_dropped_since_stays_dropped(repo):
    dropped = Stashed(repo.other, "dropped")
    runs = Stashed(repo.third, "the run's")
    change = Update(repo.place, stash=StashMove([dropped], [runs, dropped]))
    assert update.where_unchanged(change, repo.git).stash.new == [runs]


@pytest.mark.parametrize("mark", ["is_skipped", "is_assumed_unchanged"])
def test_a_mark_that_the_user_has_set_since_stays(mark):
    old = Entry((f"100644 {ID} 0",))
    new = Entry((f"100755 {ID} 0",))
    assert update.with_marks_of(old._replace(**{mark: True}), Staged(old, new)).new == new._replace(**{mark: True})


def test_the_next_index_keeps_the_time_by_which_git_finds_edits(repo):
    repo.sh(
        "touch -d 2020-01-01 file; git add file; git config core.trustctime false; git config core.checkStat minimal"
    )
    repo.sh("echo edit > file; touch -d 2020-01-01 file .git/index")
    repo.put(Update(repo.place, staged={"new": Staged(Entry(), repo.entry)}))
    assert repo.sh("git diff-files --name-only file") == "file"


def test_a_tag_or_a_remote_branch_that_both_moved_stays_the_users(repo):
    names = ("refs/tags/v1", "refs/remotes/origin/main", TOPIC)
    repo.sh("; ".join(f"git update-ref {name} main" for name in names))
    refs = repo.plan(repo.history(dict.fromkeys(names, Move(repo.first, repo.third)))).refs
    assert [refs[name] for name in names] == [repo.second, repo.second, repo.third]
    assert [name for name in refs if name.startswith("refs/cloche/")] == ["refs/cloche/run/tags/v1"]


def test_a_commit_that_the_user_has_dropped_since_is_not_put_back(repo):
    repo.sh(f"git branch topic {repo.first}")
    refs = repo.plan(repo.history({TOPIC: Move(repo.second, repo.third)})).refs
    assert (refs[TOPIC], refs["refs/cloche/run/topic"]) == (repo.first, repo.third)


def test_no_commit_is_lost_where_the_start_is_not_known(repo):
    repo.sh(f"git branch topic; git switch -q --detach {repo.third}")
    history = repo.history({TOPIC: Move(repo.second, repo.other)}, Move(repo.third, repo.other), knows_start=False)
    planned = repo.plan(history)
    assert planned.refs[TOPIC] == repo.second
    assert not any(each.moves_head for each in planned.updates)


def test_a_detached_commit_that_is_not_switched_to_is_kept(repo):
    repo.sh("git switch -qc topic")
    assert repo.third in repo.plan(repo.history(head=Move(MAIN, repo.third))).refs.values()


def test_a_branch_above_or_below_one_of_the_users_is_set_aside(repo):
    repo.sh("git branch topic/mine")
    refs = repo.plan(repo.history(dict.fromkeys((TOPIC, f"{MAIN}/x"), Move("", repo.third)))).refs
    assert set(refs) == {MAIN, f"{TOPIC}/mine", "refs/cloche/run/topic", "refs/cloche/run/main/x"}


def test_a_branch_is_not_deleted_from_under_the_user(repo):
    repo.sh("git switch -qc topic")
    assert TOPIC in repo.plan(repo.history({TOPIC: Move(repo.second, "")})).refs


def test_a_branch_that_stays_keeps_its_upstream(repo):
    repo.sh("git branch topic; git config branch.topic.remote .")
    history = repo.history({TOPIC: Move(repo.first, "")}, upstreams={"branch.topic.remote": Move(".", "")})
    assert repo.plan(history).updates == []


def test_an_unfinished_merge_does_not_land_on_another_branch(repo):
    repo.sh("git switch -qc topic")
    (checkout,) = (history := repo.history()).checkouts
    merging = checkout._replace(files={"MERGE_HEAD": FileMove(None, f"{repo.other}\n")})
    assert repo.plan(history._replace(checkouts=[merging])).updates == []


def test_a_worktree_whose_branch_is_not_back_is_detached_under_a_free_name(repo):
    repo.sh("mkdir -p .git/worktrees/side")
    added = [Checkout(f"{repo.place.top}/{top}", None, Move("", MAIN), repo.third) for top in ("a/side", "b/side")]
    with repo.opened(repo.history()._replace(checkouts=added)) as objects:
        built = made.worktrees(objects.history, objects, {MAIN: repo.second}, repo.project.base / "scratch")
    assert [os.path.basename(each.target) for each in built] == ["side1", ".git", "side2", ".git"]
    assert repo.sh("cat ../scratch/worktree-0/admin/HEAD") == repo.third


def test_an_index_that_names_no_file_is_refused(repo):
    (checkout,) = (history := repo.history()).checkouts
    for name in (ID, repo.other):
        staged = {"new": Staged(Entry(), Entry((f"100644 {name} 0",)))}
        refused = pytest.raises(store.BadObjects, match="not a file")
        with refused, repo.opened(history._replace(checkouts=[checkout._replace(staged=staged)])):
            pass


def test_a_ref_to_a_commit_whose_files_are_missing_is_refused(repo):
    torn = repo.sh(f"git commit-tree -m torn $(printf '100644 blob {ID}\\tgone\\n' | git mktree --missing)")
    with pytest.raises(store.BadObjects), repo.opened(repo.history({TOPIC: Move("", torn)})):
        pass


def test_only_the_objects_that_the_review_shows_come_back(repo):
    wanted, stowaway = repo.sh(
        "git clone -q . ../run; cd ../run; git commit-tree -m a -p HEAD HEAD^{tree}; echo x | git hash-object -w --stdin"
    ).split()
    with repo.opened(repo.history({TOPIC: Move("", wanted)}), [wanted, stowaway]) as objects:
        *_, index = objects.write_pack(objects.history, repo.project.base / "pack")
    assert repo.sh(f"git show-index < {index} | cut -d ' ' -f 2") == wanted


def test_a_commit_of_the_users_that_a_branch_gains_is_listed(repo):
    with repo.opened(repo.history({MAIN: Move(repo.second, repo.third)}, had=[repo.third])) as objects:
        assert [commit.id for commit in objects.commits] == [repo.third]


def test_any_work_in_a_repository_changes_its_fingerprint(repo):
    found = set()
    for work in ("true", "git branch topic", "git rm -q --cached file", "git symbolic-ref HEAD refs/heads/topic"):
        repo.sh(work)
        found.add(made.fingerprint(repo.place.git_dir, repo.git))
    assert len(found) == 4
