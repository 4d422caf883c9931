"""Tests that the short forms in a review leave out nothing that would land."""

from collections import namedtuple
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from cloche_cli.commands import diff
from cloche_cli.display import diff_git, diff_render
from cloche_cli.display.diff_text import with_renames
from cloche_sandbox.api import ClocheError

Diff = namedtuple("Diff", "path old new")
Version = namedtuple("Version", "id mode size node", defaults=("blob", "100644", 1, None))
Node = namedtuple("Node", "mode")
REVIEW = SimpleNamespace(screen=SimpleNamespace(text=str), compare=iter, content=lambda _: [b"a\x1b[8m\x07"])


@pytest.mark.parametrize("new", [Version(id="other"), Version(mode="100755"), Version(node=Node(0o666))])
def test_a_file_that_differs_in_any_way_is_not_called_a_rename(new):
    deletion = Diff("old", Version(), None)
    assert with_renames([deletion, Diff("new", None, Version())]) == [diff_render.Renamed("old", "new")]
    diffs = [deletion, Diff("new", None, new)]
    assert with_renames(diffs) == diffs


def test_one_deletion_accounts_for_only_one_addition():
    copy = Diff("copy", None, Version())
    assert copy in with_renames([Diff("old", Version(), None), Diff("new", None, Version()), copy])


def left_out(**changed):
    index = {"id": "index", "parents": ["base"], "files": [], "other_headers": "", "message": "index on main: x\n"}
    stash = SimpleNamespace(**index | {"id": "stash", "parents": ["base", "index"], "message": "WIP"})
    work = SimpleNamespace(
        stashes=[SimpleNamespace(commit="stash")], commits=[stash, SimpleNamespace(**index | changed)]
    )
    return diff_git._empty_stashed_indexes(work)


@pytest.mark.parametrize(
    "changed", [{"id": "other"}, {"other_headers": "note words"}, {"message": "index on main: x\nmore words\n"}]
)
def test_a_commit_that_only_looks_like_a_stashs_empty_index_is_shown(changed):
    assert left_out() == {"index"}
    assert left_out(**changed) == set()


def test_a_name_in_one_of_our_lines_forges_no_other_and_hides_no_byte():
    assert list(diff_render.rendered(REVIEW, ["a\nb\x1b[8m"])) == ["a\\nb\\x1b[8m\n"]


def test_a_files_content_does_not_drive_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    diff._print_content(REVIEW, "id")
    assert capsys.readouterr().out == "a\\x1b[8m\\x07"


def two_workspaces():
    return SimpleNamespace(
        **vars(REVIEW),
        frozen=SimpleNamespace(areas=[SimpleNamespace(path="/main"), SimpleNamespace(path="/second")]),
        listed=[SimpleNamespace(area=0), SimpleNamespace(area=1)],
        git_work=[],
        withheld=lambda _: {},
        finding_warnings=nullcontext,
        exact=lambda *_: [],
    )


def test_a_patch_says_that_another_workspace_changed_too(capsys, monkeypatch):
    monkeypatch.setattr(diff, "cautions", lambda _: [])
    diff._pipe(two_workspaces(), 0)
    assert capsys.readouterr().err == "/second changed too; --workspace /second gives its patch.\n"


def test_a_patch_is_given_only_for_a_workspace_of_the_run():
    assert diff._area(two_workspaces(), "/main/../second") == 1
    with pytest.raises(ClocheError, match="not a workspace"):
        diff._area(two_workspaces(), "/other")
