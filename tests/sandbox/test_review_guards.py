"""What the review as a whole refuses to guess at or to take on trust."""

from types import SimpleNamespace

from cloche_sandbox.changes.review import hunks, whole
from cloche_sandbox.records.audit import AuditEntry


def test_only_a_server_other_than_the_models_can_have_given_commits(monkeypatch):
    entries = [AuditEntry("now", [], model=True, status=200)]
    monkeypatch.setattr(whole.audit, "read", lambda _: entries)
    assert not whole._was_online(None)
    entries.append(AuditEntry("now", [], status=200))
    assert whole._was_online(None)


def test_hunks_that_git_leaves_out_are_not_given_to_another_file():
    def compare_only_the_second(_repository, *arguments, **_options):
        (output,) = (each.removeprefix("--output=") for each in arguments if each.startswith("--output="))
        with open(output, "w") as file:
            file.write("diff --git a b\n@@ -1 +1 @@\n-c\n+d\n")

    pairs = [hunks.Texts(b"a\n", b"b\n"), hunks.Texts(b"c\n", b"d\n")]
    found = hunks.between(pairs, SimpleNamespace(run=compare_only_the_second))
    assert found == [b"@@ -1 +1 @@\n-a\n+b\n", b"@@ -1 +1 @@\n-c\n+d\n"]


def test_content_is_refused_for_an_id_of_several_files_or_a_secret_that_is_no_longer_set(project):
    script = 'for n in $(seq 17); do echo $n > $n; done; echo "$MY_TOKEN" > key'
    project.run(script, args=["--env", "MY_TOKEN"], env={"MY_TOKEN": "M4deUp-value-1234"}).ok()
    ids = {each["path"]: each["id"] for each in project.cloche("runs", "diff", "-f", "json").json["changes"]}
    starts = [name[0] for name in ids.values()]
    assert "Several files" in project.cloche("runs", "diff", "--content", max(starts, key=starts.count)).stderr
    assert "holds the secret" in project.cloche("runs", "diff", "--content", ids["key"]).stderr
