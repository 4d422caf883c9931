import pytest

from cloche_sandbox.engines import layers
from cloche_sandbox.workspace.places import can_be_prefix, can_be_workspace


def make(base, *paths):
    for path in paths:
        (base / path).mkdir(parents=True, exist_ok=True)
    return {"HOME": str(base / "home"), "XDG_DATA_HOME": str(base / "moved"), "DOCKER_CONFIG": str(base / "engine")}


@pytest.mark.parametrize(
    "path",
    [
        *("home/.password-store/work", "home/.local/share/keyrings", "home/.local/share/gopass/stores/root"),
        *("home/.mozilla/firefox/x", "moved/keyrings", "engine", "backup/.ssh", "home/.config/sops/age"),
    ],
)
def test_a_store_of_secrets_is_refused_even_as_a_checkout(tmp_path, path):
    environ = make(tmp_path, f"{path}/.git", f"{path}/lib")
    assert not can_be_workspace(tmp_path / path, environ)
    assert not can_be_prefix(tmp_path / path, environ)


@pytest.mark.parametrize(
    "path",
    ["home/.unheard-of", "home/.config/tool/profile", "moved/tool", "home/snap/tool/common", "home/.cache/tool"],
)
def test_a_programs_own_folder_is_a_workspace_only_as_a_checkout(tmp_path, path):
    environ = make(tmp_path, path, "home/.git")
    assert not can_be_workspace(tmp_path / path, environ)
    make(tmp_path, f"{path}/.git")
    assert can_be_workspace(tmp_path / path / "inner", environ)


def test_a_store_is_known_by_its_marks_and_through_a_link(tmp_path):
    environ = make(tmp_path, "sync/vault/work", "sync/keys", "home/code", "home/.cache/tmp/try")
    (tmp_path / "sync/vault/.gpg-id").touch()
    (tmp_path / "home/.ssh").symlink_to(tmp_path / "sync/keys")
    allowed = [can_be_workspace(tmp_path / path, environ) for path in ("sync/vault/work", "sync/keys")]
    assert allowed == [False, False]
    assert all(can_be_workspace(tmp_path / path, environ) for path in ("home/code", "home/.cache/tmp/try"))


def test_a_programs_own_folder_is_a_prefix_only_if_it_is_an_installation(tmp_path):
    environ = make(tmp_path, "home/.fly/bin", "home/.venv/lib")
    prefixes = ("home/.fly", "home/.local", "home/.venv", "home/.local/share/pipx/venvs/tool")
    assert [can_be_prefix(tmp_path / path, environ) for path in prefixes] == [False, False, True, True]


@pytest.mark.parametrize("store", [".password-store", ".local/share/keyrings"])
def test_a_run_gets_no_store_as_its_workspace_or_repo_path(project, store):
    project.write({f"../home/{store}/entry": "kept out"})
    read = f"pwd; cat {project.home}/{store}/entry || true"
    started_there = project.run(read, cwd=project.home / store)
    assert started_there.outputs == ["/workspace"]
    named = project.run(read, args=["-c", f"repo_path={project.home / store}"])
    assert "kept out" not in named.stdout
    assert "is never a workspace" in started_there.stderr
    assert "is never a workspace" in named.stderr


def test_a_tool_does_not_bring_the_token_beside_it(project):
    project.write({"../home/.fly/bin/fly": "#!/bin/sh\necho flying\n", "../home/.fly/state": "kept out"})
    project.sh("chmod +x ~/.fly/bin/fly")
    env = {"PATH": f"{project.home}/.fly/bin:{project.env['PATH']}"}
    assert project.run(f"fly; ls {project.home}/.fly", args=["--tool", "fly"], env=env).outputs == ["flying\nbin"]


def test_a_state_directory_on_an_overlay_rules_a_mount_out(tmp_path, monkeypatch):
    points = {"/": "overlay", str(tmp_path / "disk"): "ext4"}
    monkeypatch.setattr(layers, "_mount_points", lambda: points)
    assert "is on an overlay" in layers.why_not_mount([], tmp_path / "state")
    assert layers.why_not_mount([], tmp_path / "disk/state") == ""
