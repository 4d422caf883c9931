"""Everyday work runs on the machine's own programs."""

from tests.support.project import CLOCHE


def test_everyday_tools_work(anyone):
    anyone.git_init({"hi.c": "int main(void) { return 0; }\n", "Makefile": "hi: hi.c\n", ".gitignore": ".venv\n"})
    anyone.write({"test_it.py": "import unittest, only_in_venv\nclass T(unittest.TestCase):\n def test(self): pass\n"})
    anyone.sh("/usr/bin/python3 -m venv --without-pip .venv; touch $(echo .venv/lib/*/site-packages)/only_in_venv.py")
    anyone.sh("tar cf a.tar --owner=77 --group=77 hi.c; mkdir d; touch d/f; git add -A; git commit -qm second")
    done = anyone.run(
        ".venv/bin/python -B -m unittest 2>&1 | tail -1",
        "make -s CC=gcc && ./hi && git status --short",
        "git mv d e && git commit -qm moved && git log -1 --format='%an %s'",
        "mkdir x && tar xf a.tar -C x && ls x",
        "whoami > /dev/null && touch ~/f /tmp/f /var/tmp/f && getent hosts localhost $(uname -n) | wc -l",
        "python3 -m http.server -b 127.0.0.1 8123 &",
        "curl -s --retry 9 --retry-connrefused --retry-delay 1 localhost:8123/Makefile",
    )
    assert done.outputs == ["OK", "?? hi", "Tess Ter moved", "hi.c", "2", "", "hi: hi.c"]


def test_toolchains_are_there_and_their_tokens_are_not(anyone):
    anyone.write({"../home/.cargo/bin/mytool": "#!/bin/sh\necho mine\n", "../home/.cargo/credentials.toml": "token"})
    anyone.sh("chmod +x ~/.cargo/bin/mytool")
    path = f"{anyone.home}/.cargo/bin:{anyone.home}/elsewhere:/usr/bin"
    done = anyone.run(
        "mytool; touch ~/.cargo/new; ls ~/.cargo; echo $PATH | grep -c elsewhere; true", env={"PATH": path}
    )
    assert done.outputs == ["mine\nbin\nnew\n0"]


def test_a_toolchain_in_the_workspace_is_treated_as_the_rest_of_it(project):
    project.write({".cargo/bin/mytool": "", ".cargo/bin/.env": "PASSWORD=made-up-secret"})
    done = project.run("touch .cargo/bin/new; ls -A .cargo/bin | xargs", env={"CARGO_HOME": project.dir / ".cargo"})
    assert done.outputs == ["mytool new"]


def test_a_missing_program_is_named_and_tool_brings_it(anyone):
    anyone.write({"../kit/bin/real": '#!/bin/sh\ncat "$(dirname "$(realpath "$0")")/../data"\n', "../kit/data": "data"})
    anyone.write({"../kit/.env": "secret", "../home/.local/bin/other": ""})
    anyone.sh("chmod +x ../kit/bin/real; ln -s $PWD/../kit/bin/real ~/.local/bin/mytool")
    env = {"PATH": f"{anyone.home}/.local/bin:/usr/bin"}
    assert anyone.run("mytool; true", env=env).ok().stderr.endswith("To let steps run yours: --tool mytool\n")
    done = anyone.run("mytool", "ls -A ../kit ~/.local 2>/dev/null | xargs", args=["--tool", "mytool"], env=env)
    assert done.outputs == ["data", "../kit: bin data"]


def test_the_bundle_is_readable_and_read_only(project):
    project.write({"../amp/amplifier-bundle/tools/t.txt": "tool", "../amp/token": "secret"})
    done = project.run(
        'cd "$AMPLIHACK_HOME"; cat amplifier-bundle/tools/t.txt; ls; touch amplifier-bundle/x 2>&1 | grep -c Read-only',
        env={"AMPLIHACK_HOME": project.base / "amp"},
    )
    assert done.outputs == ["toolamplifier-bundle\n1"]


def test_scratch_starts_empty(anyone):
    anyone.write({"f": ""})
    done = anyone.run("ls -A; touch made", args=["--scratch"])
    assert (done.outputs, done.json["changes"]["added"]) == ([""], 1)


def test_an_awkward_directory_name_works(anyone, transfer):
    name = "my dir:v1,é\\"
    anyone.write({f"{name}/f": "f"})
    assert anyone.run("pwd; cat f; touch g", args=["-w", name], env=transfer).outputs == [f"{anyone.dir}/{name}\nf"]


def test_a_mount_point_in_the_workspace_shows_its_own_files(project):
    project.write({"inner/beneath": ""})
    script = 'mount -t tmpfs tmpfs inner && touch inner/above && exec "$@"'
    as_root = ["-r"] if project.uid else []
    command = ["unshare", "-m", *as_root, "sh", "-c", script, "-", CLOCHE, "recipe", "run", "-f", "json"]
    done = project.finish(project.popen([*command, project.recipe("ls inner")]))
    assert (done.outputs, done.json["transfer"]) == (["above"], "copy")
