import json
import os

import pytest

from tests.support.project import CLOCHE


def test_list_show_logs_and_rm(anyone):
    first = anyone.run(
        "echo out; sleep .1; echo err >&2", "echo kept > $AMPLIHACK_WORKFLOW_ARTIFACT_DIR/a.txt; touch f"
    ).ok()
    anyone.write({"../other/f": ""})
    second = anyone.run("false", cwd=anyone.base / "other")
    listed = anyone.cloche("runs", "list", "-f", "json").json
    assert [(row["run_id"], row["status"]) for row in listed] == [
        (second.json["run_id"], "failure"),
        (first.json["run_id"], "success"),
    ]
    assert all(row["size"] > 0 for row in listed)
    assert anyone.cloche("runs", "show", "-f", "json").json == first.json
    assert anyone.cloche("runs", "show", second.json["run_id"][:6], "-f", "json").json == second.json
    assert anyone.cloche("runs", "logs").stdout == "s1 | out\ns1 | err\n"
    assert anyone.sh(f"cat {first.json['artifacts']}/a.txt") == "kept"
    short = first.json["run_id"][:8]
    assert (
        f"holds changes that are not applied. To drop them: cloche runs rm {short}"
        in anyone.cloche("runs", "rm").stderr
    )
    anyone.cloche("runs", "apply").ok()
    anyone.cloche("runs", "rm").ok()
    assert "No run was started in" in anyone.cloche("runs", "show").stderr
    assert "No run has an id that starts with '../'" in anyone.cloche("runs", "rm", "../").stderr


def test_a_running_run_cannot_be_removed(project):
    process = project.start("echo waiting; sleep 600")
    project.wait_for_log("waiting")
    assert "is in use by another command" in project.cloche("runs", "rm").stderr
    assert project.cloche("runs", "show", "-f", "json").json["status"] == "RUNNING"
    process.terminate()
    assert project.finish(process).statuses == ["failed"]


def test_a_record_that_was_cut_short_gives_what_it_has(project):
    folder = project.state / "runs" / project.run("echo one", "echo two", "echo three").json["run_id"]
    journal = (folder / "journal").read_bytes()
    (folder / "journal").write_bytes(journal[: len(journal) // 2])
    shown = project.cloche("runs", "show", "-f", "json").ok()
    assert shown.steps[0]["output"] == "one"
    assert "cut short" in shown.stderr
    facts = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps({**facts, "version": 99}))
    assert "format version 99" in project.cloche("runs", "show", folder.name).stderr
    (folder / "run.json").write_text('{"versi')
    assert project.cloche("runs", "list", "-f", "json").json[0]["status"] == "damaged"
    project.cloche("runs", "rm", folder.name).ok()
    assert not folder.exists()


def test_apply_with_no_id_lands_only_the_run_that_was_read(project):
    read = project.run("touch read").json["run_id"][:8]
    project.cloche("runs", "diff").ok()
    unread = project.run("touch unread").json["run_id"][:8]
    refused = project.cloche("runs", "apply")
    assert refused.code == 1 and f"You last read run {read}, but the latest here is {unread}" in refused.stderr
    assert project.sh("ls") == ""
    project.cloche("runs", "diff", "--stat").ok()
    project.cloche("runs", "apply").ok()
    assert project.sh("ls") == "unread"
    project.run("touch third")
    project.cloche("runs", "apply").ok()  # what was last read is no longer held


def test_nor_what_a_resume_has_added_since(project):
    short = project.run("touch read", 'test -n "$OPEN"', "touch unread").json["run_id"][:8]
    project.cloche("runs", "diff").ok()
    project.cloche("runs", "resume", "--env", "OPEN=1").ok()
    assert "has been resumed since you read" in project.cloche("runs", "apply").stderr
    project.cloche("runs", "apply", short).ok()


@pytest.mark.skipif(os.geteuid() != 0, reason="mounts a small disk")
def test_a_run_that_does_not_fit_the_state_disk_can_be_kept_or_removed(project):
    """Each name of a file is kept apart, so this needs more room than it takes while the step runs."""
    project.state.mkdir(parents=True)
    run = f"{CLOCHE} recipe run {project.recipe('yes | head -c 20m > big; ln big two; ln big three; ln big four')} -f json | jq -r .run_id"
    used = f"df --output=used -BM {project.state} | tail -1 | tr -d ' '"
    project.sh(f"mount -t tmpfs -o size=70m tmpfs {project.state}")  # where the engine sees it too
    try:
        first = project.sh(run)
        assert project.sh(used) == "21M"
        exported = project.cloche("runs", "export", "../out")
        assert (
            exported.code == 1
            and "has no files" in exported.stderr
            and f"cloche runs rm {first[:8]}" in exported.stderr
        )
        project.cloche("runs", "rm", first, env={"DOCKER_HOST": f"unix://{project.base}/none"}).ok()
        assert project.sh(used) in ("0M", "1M")
        project.sh(f"{run}; mount -o remount,size=120m {project.state}; {CLOCHE} runs apply")
        assert (project.dir / "big").stat().st_size == 20 << 20
    finally:
        project.sh(f"umount {project.state}")
