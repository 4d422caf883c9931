"""The small checks by which hiding reads git's folders, git's config and the names in a large tree."""

import pytest

from cloche_sandbox.core.git import Git
from cloche_sandbox.core.repository import repository_at
from cloche_sandbox.workspace.hiding import bulk, checkouts, git_config, git_folder, listing, names, patterns


def examine(project, files):
    project.write({f".git/{name}": text for name, text in files.items()})
    root = str(project.dir)
    return git_folder.examine(root, listing.read_tree(root), [".git"], Git(project.env, []))


def named_files(project, **variables):
    return git_config.named_files([f"{project.dir}/.git/config"], Git(project.env | variables, []))


def checkout_of(project):
    return checkouts.Checkout(str(project.dir), str(project.dir), repository_at(project.dir), Git(project.env, []))


def test_stray_files_in_a_git_directory_are_left_out(project):
    stray = ["modules/notes", "modules/a/notes", "modules/a/b/notes", "worktrees/notes", "my_HEAD"]
    found = examine(project, dict.fromkeys([*stray, "modules/a/b/HEAD", "ORIG_HEAD"], ""))
    assert found.left_out == {f".git/{name}" for name in stray}


def test_a_worktrees_git_directory_is_known_and_its_config_is_cleaned(project):
    assert git_folder.is_git_folder("elsewhere", ["HEAD", "commondir"])
    found = examine(project, {"config.worktree": "[github]\ntoken = HUSH\n"})
    assert found.rewritten == {".git/config.worktree": b"[github]\n\n"}


def test_includes_that_never_end_are_followed_only_so_far(project, monkeypatch):
    monkeypatch.setattr(git_config, "_MAX_CONFIGS", 3)
    project.write({".git/config": "[include]\npath = ./config\n"})
    assert len(named_files(project).included) == 3


def test_a_store_is_found_through_a_linked_config_and_an_unclosed_quote(project):
    project.write({"../real": "[credential]\nhelper = !cat store it's\n"})
    project.sh("mkdir .git; ln -s $PWD/../real .git/config")
    assert f"{project.dir}/store" in named_files(project).secret


def test_a_store_is_found_in_a_global_config_that_was_moved(project):
    project.write({"../moved": "[http]\ncookieFile = /cookies\n"})
    assert "/cookies" in named_files(project, GIT_CONFIG_GLOBAL=f"{project.base}/moved").secret


def test_sparing_a_hidden_file_runs_no_filter_of_the_checkouts(project):
    project.write({".gitattributes": "* filter=f\n", "hidden": "", "racy": "text"})
    project.sh("git init -q; touch -d '1 hour' racy; git add .; git config filter.f.clean 'touch ../ran; cat'")
    checkouts.index_sparing(repository_at(project.dir), ["hidden"], Git(project.env, []))
    assert not (project.base / "ran").exists()


def test_a_new_file_is_untracked_though_its_folder_has_as_many_files_as_git_tracks(project):
    project.sh("git init -q; mkdir app; touch app/gone; git add .")
    assert checkout_of(project).untracked("app", [".env"]) == [".env"]


def test_a_placeholder_is_no_work(project):
    project.sh("git init -q; mkdir dist out; touch dist/.gitkeep out/main.c; git add .")
    assert [checkout_of(project).has_work_in(folder) for folder in ("dist", "out")] == [False, True]


def test_a_name_that_looks_like_a_pathspec_is_asked_about_as_it_is(project):
    project.sh("git init -q; echo ':local' > .gitignore")
    assert checkout_of(project).ignored([":local", "other"]) == {":local"}


def test_a_pattern_that_is_a_link_into_the_tree_counts_for_its_target(project):
    project.sh("touch values; ln -s $PWD/values ~/shortcut")
    assert patterns.within(str(project.dir), ["~/shortcut"], project.env) == ("/values",)


def test_a_cache_of_secrets_is_not_harmless():
    assert [names.is_harmless(name) for name in (".lint-cache", ".secret-cache", ".token-cache")] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("beside", [[], ["other"]])
@pytest.mark.parametrize("shape", ["host{}.env", "host{}.p12"])
def test_a_numbered_series_of_secrets_is_judged_amid_bulk(shape, beside):
    series = [shape.format(number) for number in range(bulk.ALL_UP_TO + 1)]
    assert len(bulk.to_judge({"data": [*series, *beside]}).always) >= len(series)


def test_the_files_at_the_top_are_all_judged_though_many_folders_make_up_bulk():
    rows = [f"row{number}" for number in range(bulk.BULK_FROM - 1)]
    assert bulk.to_judge(dict.fromkeys(["", *"abcdef"], rows)).always >= set(rows)
