import json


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
