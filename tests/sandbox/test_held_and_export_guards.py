"""What a run's record keeps of its files, and where `export` writes them."""

import os

import pytest

from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.changes import export, held
from cloche_sandbox.channel.messages import FileEntry
from cloche_sandbox.records import logs
from tests.support.project import ORDINARY_UID
from tests.support.reported import RESULTS, ReportedRun, file, folder, link

TOKEN = b"M4deUp-t0ken-0123456789"
SECRETS = {"MY_TOKEN": TOKEN.decode()}


@pytest.fixture
def run(tmp_path):
    return ReportedRun(tmp_path)


def exported(run):
    export.export(run.record, run.caller, run.base / "out")
    return run.base / "out"


def test_a_file_counts_as_secret_by_what_it_held_before(run):
    run.write({"a": TOKEN})
    assert [list(each.secrets) for each in run.freeze(file("a"), secrets=SECRETS).changes] == [["MY_TOKEN"]]


@pytest.mark.parametrize("later", [{}, {"MY_TOKEN": "An0ther-m4deUp-value"}], ids=["no value", "another value"])
def test_a_file_stays_secret_when_the_run_is_resumed(run, later):
    run.freeze(file("a", TOKEN), secrets=SECRETS)
    assert [list(each.secrets) for each in run.freeze(file("a", TOKEN), secrets=later).changes] == [["MY_TOKEN"]]


def test_only_the_last_attempts_artifacts_are_written(run):
    run.freeze(file("artifacts/first", area=RESULTS))
    run.freeze(file("artifacts/second", area=RESULTS), file("stray", area=RESULTS), file("artifacts/.git/config"))
    assert os.listdir(run.record.folder / "artifacts") == ["second"]
    assert not (run.record.folder / "stray").exists()


def test_discarded_content_is_not_kept(run):
    run.freeze(file("a", b"unwanted"))
    held.follow_policy(run.record, run.record.read(), "discard", run.caller)
    assert not any(b"unwanted" in path.read_bytes() for path in run.record.folder.iterdir())


def test_export_takes_no_link_for_its_directory(run):
    run.freeze(file("a"))
    run.sh("mkdir ../empty; ln -s empty ../out")
    with pytest.raises(ClocheError, match="not an empty directory"):
        exported(run)


def test_export_writes_nothing_through_a_link(run):
    run.freeze(link("a", "cloche-run"), file("a/logs/forged"))
    with pytest.raises(ClocheError, match="leads through a link"):
        exported(run)
    assert os.listdir(run.base / "out/cloche-run/logs") == []


@pytest.mark.parametrize("name", ["cloche-run", "Cloche-Run"])
def test_the_runs_files_are_kept_apart_from_the_report(run, name):
    run.freeze(folder(name), file(f"{name}/result.json"))
    out = exported(run)
    assert (out / name / "result.json").read_bytes() == b"run"
    assert (out / "cloche-run_/result.json").exists()


def test_a_file_that_did_not_fit_leaves_nothing_in_its_place(run):
    run.freeze(FileEntry(0, "big", "omitted", 0))
    with pytest.raises(ClocheError, match="lacks big"):
        exported(run)
    assert os.listdir(run.base / "out") == ["cloche-run"]


def test_any_step_id_gives_a_plain_name_for_its_log(run, monkeypatch):
    run.freeze(file("a"))
    pieces = [logs.LogPiece(step, "stdout", b"x") for step in ("a/b\n$c", "x" * 300)]
    monkeypatch.setattr(logs, "printed", lambda *_: pieces)
    assert sorted(os.listdir(exported(run) / "cloche-run/logs")) == ["a.b__c.stdout.log", "x" * 200 + ".stdout.log"]


@pytest.mark.skipif(os.geteuid() != 0, reason="is about root")
def test_roots_export_into_a_users_directory_is_the_users(run):
    run.freeze(file("a"))
    os.chown(run.base, ORDINARY_UID, ORDINARY_UID)
    assert {path.stat().st_uid for path in exported(run).rglob("*")} == {ORDINARY_UID}


def test_export_fails_while_the_files_have_not_been_collected(run):
    with pytest.raises(ClocheError, match="not been collected"):
        exported(run)
