import pytest


def show(project, *arguments, **env):
    return project.cloche("policy", "show", "-f", "json", *arguments, env=env).ok().json


def test_show_names_origins_and_hides_secrets(project):
    found = show(project, "--image", "mine", "--env", "API_TOKEN=abcdefgh", CLOCHE_TIMEOUTS__STEP="5")
    assert found["image"] == {"value": "mine", "from": "--image"}
    assert found["timeouts.step"] == {"value": 5, "from": "$CLOCHE_TIMEOUTS__STEP"}
    assert found["env.set.API_TOKEN"]["value"] == "***"


def test_init_writes_the_file_that_is_read_and_never_overwrites(project):
    path = project.home / ".config/cloche/policy.yaml"
    assert project.cloche("policy", "init").ok().stdout == f"Wrote {path}\n"
    path.write_text(path.read_text() + "image: mine\n")
    again = project.cloche("policy", "init")
    assert (again.code, "exists already" in again.stderr) == (1, True)
    assert show(project)["image"] == {"value": "mine", "from": str(path)}


def test_nothing_comes_from_the_working_directory(project):
    names = ("policy.yaml", "cloche.yaml", "default", "cloche/policy.yaml", ".cloche/policy.yaml")
    project.write(dict.fromkeys((*names, ".config/cloche/policy.yaml"), "image: planted"))
    project.write({".env": "CLOCHE_IMAGE=planted"})
    assert show(project, XDG_CONFIG_HOME=".")["image"]["value"] == "auto"
    assert show(project, "--policy", "default")["image"]["value"] == "auto"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--policy", "strict"], "No built-in policy is named 'strict'"),
        (["--policy", "gone.yaml"], "Cannot read the policy file"),
        (["--policy", "bad.yaml"], "did you mean 'limits'"),
        (["--env", "A B=1"], "'A B' is not a variable name"),
    ],
)
def test_errors_are_one_clear_line(project, arguments, message):
    project.write({"bad.yaml": "limit: {}"})
    done = project.cloche("policy", "show", *arguments)
    assert (done.code, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert message in done.stderr
