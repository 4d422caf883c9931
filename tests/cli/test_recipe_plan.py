import json
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest
import yaml
from click.testing import CliRunner

from cloche_cli.commands.recipe_plan import plan_command


@pytest.fixture(autouse=True)
def project(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PATH", f"{tmp_path}/tools/bin:/usr/bin:/bin")
    for name in ("AMPLIHACK_HOME", "AMPLIHACK_AGENT_BINARY", "XDG_CONFIG_HOME", "GH_TOKEN", "GITHUB_TOKEN"):
        monkeypatch.delenv(name, raising=False)


def write(*steps: str | dict[str, Any], name: str = "r", **fields: Any) -> None:
    listed = [{"id": f"s{n}", **({"command": s} if isinstance(s, str) else s)} for n, s in enumerate(steps, 1)]
    Path(f"{name}.yaml").write_text(yaml.safe_dump({"name": name, **fields, "steps": listed}))


def printed(*arguments: str) -> str:
    result = CliRunner().invoke(plan_command, ["r.yaml", *arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def plan(*arguments: str) -> Any:
    return json.loads(printed("-f", "json", *arguments))


def granted(items: list[dict[str, Any]]) -> dict[str, bool | None]:
    return {item["name"]: item["granted"] for item in items}


def test_the_flags_grant_the_rest(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (tool := tmp_path / "tools/bin/my tool").parent.mkdir(parents=True)
    tool.touch(0o755)
    monkeypatch.setenv("GH_TOKEN", "secret")
    write("curl https://a.example:8443/x | cat", "pip download x; gh pr list", "'my tool'; absent-program")
    before = plan()
    assert granted(before["hosts"]) == {"a.example:8443": False, "github": False, "pypi": False}
    assert before["flags"].startswith("--allow-host a.example:8443 --allow-host pypi --credential github")
    assert "--tool 'my tool'" in before["flags"]
    after = plan(*shlex.split(before["flags"]))
    assert after["flags"] == ""
    assert all(granted(after["hosts"] + after["credentials"]).values())
    assert granted(after["programs"]).items() >= {"cat": True, "my tool": True, "absent-program": False}.items()
    assert "secret" not in json.dumps(after)


def test_context_reaches_urls_across_sub_recipes() -> None:
    write('curl "https://{{host}}/x"', name="kid", context={"host": "default.example"})
    calls: list[Any] = [{"recipe": "kid", "context": {"host": host}} for host in ("one.{{domain}}", "two.{{domain}}")]
    steps: list[Any] = ['curl "$MIRROR/a"', {"command": "echo", "output": "mirror"}, "curl {{mirror}}"]
    write(*calls, *steps, context={"domain": "example", "mirror": "https://me:pw@m.example"})
    found = plan("-c", "domain=test")
    assert {host["name"]: host["steps"] for host in found["hosts"]} == {
        "one.test": ["kid/s1"],
        "two.test": ["kid/s1"],
        "m.example": ["r/s3"],
        "unknown": ["r/s5"],
    }
    assert [step["recipe"] for step in found["steps"]].count("kid") == 1


@pytest.mark.parametrize(
    ("url", "flags"),
    [
        ("https://me:token@git.example/a.git", "--allow-host git.example"),
        ("https://github.com/a/b", "--credential github"),
        ("git@github.com:a/b.git", "--credential github"),
        ("git@git.example:a/b.git", ""),
        ("../elsewhere", ""),
    ],
)
def test_remotes_come_from_the_checkout(url: str, flags: str) -> None:
    write("git push")
    assert granted(plan()["hosts"]) == {"unknown": None}
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", "remote", "add", "origin", url], check=True)
    assert plan()["flags"] == flags
    assert "token" not in printed()


def test_a_url_never_widens_the_flags() -> None:
    write("curl http://github/ http://localhost:8000 'http://*.example.com/' 'http://a;b/' 'http://[ff02::1]/'")
    assert plan()["flags"] == "--allow-host github:80"


def test_timeouts_and_retry_classes() -> None:
    get = "curl -f https://a.example"
    write(
        {"command": get, "timeout": 5},
        {"command": get, "idempotent": False},
        "git push",
        {"command": "git push", "idempotent": True},
        {"command": "sh fetch", "idempotent": True},
        {"command": "ls", "idempotent": True},
        {"prompt": "Go", "idempotent": True},
    )
    assert [(step["timeout"], step["retry"], step["reason"]) for step in plan("--step-timeout", "9")["steps"]] == [
        (5, "transient", "every command only reads"),
        (9, "never", "it says idempotent: false"),
        (9, "never", "`git push` writes to the remote"),
        (9, "transient", "it says idempotent: true"),
        (9, "transient", "it says idempotent: true"),
        (9, "never", "it shows no network use"),
        (9, "never", "agent steps are never run again"),
    ]


def test_agents_need_a_cli(tmp_path: Path) -> None:
    write({"agent": "reviewer", "prompt": "Look"})
    assert granted(plan()["agents"]) == {"reviewer": False}
    assert plan()["flags"].startswith("--agent ")
    (policy := tmp_path / "policy.yaml").write_text("agents: {cli: codex}")
    assert granted(plan("--policy", str(policy))["agents"]) == {"reviewer": True}


def test_hooks_cycles_and_missing_sub_recipes() -> None:
    write(
        {"recipe": "r", "context": {"n": "{{n}}x"}}, {"recipe": "absent"}, hooks={"pre_step": "curl https://h.example"}
    )
    found = plan()
    assert found["hosts"][0]["steps"] == ["r/hooks.pre_step"]
    assert "r/s2 cannot run" in found["warnings"][0]


def test_the_programs_of_another_image_are_not_known() -> None:
    write("cat a")
    assert granted(plan("--image", "debian")["programs"]) == {"cat": None}


def test_formats() -> None:
    write({"id": "a\x1b]0;x", "command": "curl https://a.example"})
    assert yaml.safe_load(printed("-f", "yaml")) == plan()
    table = printed()
    assert "To grant the rest: --allow-host a.example\nThis is advice" in table
    assert "\x1b" not in table


def test_the_engine_is_not_imported() -> None:
    write("curl https://a.example")
    code = "import sys; from cloche_cli.commands.recipe_plan import plan_command as p; p(['r.yaml'], standalone_mode=False); assert 'docker' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "[::1]"])
def test_localhost_is_not_called_granted(host: str) -> None:
    write(f"curl -f 'http://{host}:8000/a'")
    found = plan()
    assert (granted(found["hosts"]), found["flags"]) == ({f"{host}:8000": None}, "")
    assert "--allow-host host.docker.internal:8000" in found["hosts"][0]["note"]
    assert "grants all" not in printed()


def test_a_rule_for_localhost_gets_a_warning() -> None:
    write("true")
    (warning,) = plan("--allow-host", "localhost:8000")["warnings"]
    assert "--allow-host host.docker.internal:8000" in warning


def test_an_unset_credential_is_not_replaced_by_a_plain_rule() -> None:
    write("gh pr list", "curl https://api.github.com/user https://a.example")
    found = plan("--credential", "github")
    assert found["flags"] == "--allow-host a.example"
    notes = {host["name"]: host["note"] for host in found["hosts"] if not host["granted"]}
    assert notes["github"] == notes["api.github.com"] == "set $GH_TOKEN, for the credential github"
    write("gh pr list")
    assert "grants all" not in printed("--credential", "github")
