"""Each case and each limit of the rule for protected paths, on real directories and real git, with no container."""

import os
import subprocess

import pytest

from cloche_sandbox.changes.model.change_set import Change, ChangeSet
from cloche_sandbox.changes.model.history import Checkout, Entry, History, Move, Staged
from cloche_sandbox.changes.model.host_tree import HostTree
from cloche_sandbox.changes.model.nodes import Node
from cloche_sandbox.changes.repos.store import ObjectStore
from cloche_sandbox.changes.rules import protected
from cloche_sandbox.changes.rules.links import is_interpreter, link_leaves
from cloche_sandbox.changes.rules.protected_names import is_protected
from cloche_sandbox.core.git import Git
from cloche_sandbox.core.repository import repository_at
from cloche_sandbox.workspace.areas import Area

TOOLS = "tools act on it unasked"
LEAVES = "it is a link that leaves the tree"
REPOSITORY = "git would take its folder for a repository"
COMMITTED = ", and a new commit changes it; --exclude .git leaves the commits out"
STAGED = ", and the run staged it"

FILE = Node("file", 0o644, "digest")
FOLDER = Node("dir", 0o755)
PYTHON = "/nowhere/bin/python3"


def link(target):
    return Node("link", content=target)


class Tree:
    """A user's workspace, and the rule's verdict on what a run might do to it."""

    def __init__(self, base):
        self.top = base / "top"
        self.top.mkdir()
        self.environ = {"PATH": os.environ["PATH"], "HOME": str(base), "GIT_CONFIG_NOSYSTEM": "1"}
        (base / ".gitconfig").write_text("[user]\nname = Tester\nemail = tester@example.com\n")
        self.git = Git(self.environ, [])
        self.areas = [Area(str(self.top), "workspace", str(self.top))]
        self.histories = []
        self.stores = []

    def sh(self, script):
        done = subprocess.run(["sh", "-ec", script], cwd=self.top, env=self.environ, check=True, capture_output=True)
        return done.stdout.decode().strip()

    def find(self, *changes, **options):
        frozen = ChangeSet(self.areas, list(changes), [], self.histories)
        return protected.find(frozen, changes, self.stores, self.git, **options)

    def writing(self, nodes, **options):
        """A path whose node is None is removed."""
        changes = [Change(0, path, None if node else FILE, node) for path, node in nodes.items()]
        return self.find(*changes, **options)

    def run_in_git(self, script, first="true"):
        """Takes what a script commits and stages for a run's work, and empties the working tree."""
        old = self.sh(f"git init -q; {first}; git add -A; git commit -qm first --allow-empty; git rev-parse HEAD")
        new = self.sh(f"{script}; git rev-parse HEAD")
        staged = {}
        for line in self.sh("git diff --cached --raw --no-abbrev").splitlines():
            _, mode, _, blob, _, path = line.split()
            staged[path] = Staged(Entry(), Entry((f"{mode} {blob} 0",)))
        self.sh("git rm -rqf --ignore-unmatch .")
        repository = repository_at(self.top)
        checkout = Checkout(str(self.top), repository, Move("refs/heads/a", "refs/heads/a"), new, staged)
        history = History(repository, {"refs/heads/a": Move(old, new)}, [checkout], None, had=[old])
        self.stores.append(ObjectStore(history, self.top / ".git", self.git))

    def add_worktree(self, name):
        repository = repository_at(self.top)
        checkouts = [
            Checkout(str(self.top), repository, Move("", "")),
            Checkout(f"{self.top}/{name}", None, Move("", "")),
        ]
        self.histories.append(History(repository, {}, checkouts, None))


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path.resolve())


PROTECTED_NAMES = """
    .direnv .mise.toml mise.toml .mise .nvim.lua .exrc .vimrc .dir-locals.el .gdbinit .bashrc .bash_profile .profile
    .zshrc .zprofile .zshenv .ripgreprc .yarnrc .yarnrc.yml .vscode a.code-workspace .idea .zed .devcontainer
    .devcontainer.json .cargo .gitlab-ci.yml .circleci .buildkite .travis.yml Jenkinsfile azure-pipelines.yml .forgejo
    .gitea .claude .codex .copilot .cursor .cursorrules .gemini .amplifier .agents .mcp.json .husky .githooks
    .pre-commit-config.yaml lefthook.yml lefthook-local.yaml .lefthook .lefthook.toml .overcommit.yml .gitmodules
    .gitattributes .gitconfig .lfsconfig .env .env.local .envrc .netrc .npmrc .pypirc .git-credentials .pgpass .aws
    .ssh .gnupg id_rsa id_dsa id_ecdsa id_ecdsa_sk id_ed25519 id_ed25519_sk a.tfstate a.tfstate.backup a.p12 a.pfx
    a.ppk .github/workflows .github/actions .github/hooks .github/agents
"""


def test_each_name_is_protected_at_any_depth_and_in_any_case():
    for name in PROTECTED_NAMES.split():
        for path in (name, name.upper(), f"a/{name}", f"{name}/b", f"{name}/node_modules/b"):
            assert is_protected(path), path
        for path in (f"node_modules/a/{name}", f"lib/site-packages/{name}"):
            assert not is_protected(path), path


def test_names_that_no_tool_acts_on():
    plain = ["a", "workflows", "a/hooks/b", ".github/a/workflows", ".github/CODEOWNERS", "id_rsa.pub", ".gitignore"]
    assert list(filter(is_protected, [*plain, ".env.example", ".env.sample", ".env.template"])) == []


@pytest.mark.parametrize("target", ["/etc", "../..", "../../x", "b/../c", "./b/..", "../.git", ".GIT/config"])
def test_a_link_that_leaves(target):
    assert link_leaves("a/link", target)


@pytest.mark.parametrize("target", ["b", ".", "..", "../b", ".//./../b", "..b", "b..", "../..b/c", ".gitx"])
def test_a_link_that_stays(target):
    assert not link_leaves("a/link", target)


def test_a_protected_name_counts_when_it_is_added_changed_or_removed(tree):
    assert tree.writing({"a": FILE, ".envrc": FILE, "b/.env": None}) == {".envrc": TOOLS, "b/.env": TOOLS}
    assert tree.find(Change(0, ".envrc", FILE, FILE, ignored=True)) == {".envrc": TOOLS}


def test_a_directory_counts_only_if_it_replaces_something_else_or_is_replaced(tree):
    found = tree.find(
        Change(0, ".idea", None, FOLDER),
        Change(0, ".zed", FOLDER, None),
        Change(0, ".vscode", FILE, FOLDER),
        Change(0, ".cargo", FOLDER, FILE),
    )
    assert found == {".vscode": TOOLS, ".cargo": TOOLS}


def test_a_link_in_place_of_the_github_folder(tree):
    assert tree.writing({"a/.GitHub": link("b")}) == {"a/.GitHub": TOOLS}


def test_names_above_the_workspace_do_not_count(tmp_path):
    for above in (".claude", "node_modules"):
        (tmp_path / above).mkdir()
        assert Tree(tmp_path.resolve() / above).writing({"a": FILE, ".envrc": FILE}) == {".envrc": TOOLS}


def test_a_second_workspace_is_judged_from_its_own_top(tree):
    second = f"{tree.top.parent}/second"
    tree.areas += [Area(second, "workspace", second), Area(f"{second}/.idea", "mount", None)]
    found = tree.find(Change(1, ".idea/a", None, FILE), Change(1, "a/b", None, link("../c")))
    assert found == {f"{second}/.idea/a": TOOLS}


def test_a_path_in_no_workspace_goes_by_its_own_name(tree):
    tree.areas.append(Area("/nowhere/.idea", "git", None))
    assert tree.find(Change(1, "a", None, FILE), Change(1, ".env", None, FILE)) == {"/nowhere/.idea/.env": TOOLS}


@pytest.mark.parametrize(
    ("setup", "path"),
    [
        ("ln -s Conf/env .envrc", "conf/ENV"),
        ("git init -q; ln -s env .envrc", "env"),
        ("ln -s conf .vscode", "conf/tasks.json"),
        ("mkdir .github; ln -s ../ci .github/workflows", "ci/a.yml"),
        ("git init -q; ln -s ../../check .git/hooks/pre-commit", "check"),
        ("git init -q; rm -r .git/hooks; ln -s ../scripts .git/hooks", "scripts/pre-commit"),
        ("git init -q; git config core.hooksPath scripts", "scripts/pre-commit"),
        ("git init -q; git config include.path ../shared", "shared"),
        ("git init -q; ln -s real scripts; git config core.hooksPath scripts", "real/pre-commit"),
        ("git init -q; ln -s real scripts; git config core.hooksPath scripts", "scripts"),
        ("git init -q a/inner; git -C a/inner config core.hooksPath scripts", "a/inner/scripts/pre-commit"),
        ("git init -q inner; ln -s inner/env .envrc", "inner/env"),
    ],
)
def test_what_the_users_links_and_config_lead_to(tree, setup, path):
    tree.sh(setup)
    assert tree.writing({path: FILE, "other": FILE}) == {path: TOOLS}


@pytest.mark.parametrize(
    ("setup", "path"),
    [
        ("ln -s env .envrc", "env2"),
        ("ln -s env plain", "env"),
        ("ln -s env .env.example", "env"),
        ("git init -q; git config core.hooksPath a/.env.example", "a/.env.example"),
        ("ln -s ../pot/env .envrc", "env"),
        ("mkdir a; ln -s env a/.envrc", "a/env"),
        ("git init -q ..; git -C .. config core.hooksPath top/scripts", "scripts/a"),
    ],
)
def test_what_they_do_not_lead_to(tree, setup, path):
    tree.sh(setup)
    assert tree.writing({path: FILE}) == {}


def test_only_a_link_counts_on_the_way_to_the_hooks(tree):
    tree.sh("git init -q; git config core.hooksPath tools/hooks")
    assert tree.writing({"tools": link("other"), "tool": link("other")}) == {"tools": TOOLS}
    assert tree.writing({"tools": FILE}) == {}


def test_a_new_worktree_goes_by_its_repositorys_config(tree):
    tree.sh("git init -q; git config core.hooksPath scripts")
    tree.add_worktree("new")
    found = tree.writing({"new/scripts/a": FILE, "new/b": FILE, "other/scripts/a": FILE})
    assert found == {"new/scripts/a": TOOLS}


def test_only_a_new_worktrees_exact_copy_needs_no_consent(tree):
    tree.sh("git init -q; echo 1 | tee .envrc .env .npmrc")
    tree.add_worktree("new")
    tree.histories.append(History(None, {}, [Checkout(f"{tree.top}/made", None, Move("", ""))], None))
    copy = HostTree(str(tree.top)).node(".envrc")._replace(mode=0o755)
    others = {"new/.env": FILE, "new/.npmrc": None, "new/.netrc": copy, ".envrc": copy, "made/.envrc": copy}
    assert tree.writing({"new/.envrc": copy, **others}) == dict.fromkeys(others, TOOLS)


@pytest.mark.parametrize(
    ("setup", "nodes", "flagged"),
    [
        ("true", {"r/HEAD": FILE, "r/config": FILE, "r/objects/a": FILE, "r/refs": FOLDER}, ["r/HEAD", "r/config"]),
        ("true", {"r/HEAD": FILE, "r/commondir": FILE}, ["r/HEAD", "r/commondir"]),
        ("mkdir -p r/objects r/refs; touch r/HEAD", {"r/config": FILE, "r/a": FILE}, ["r/config"]),
        ("mkdir -p r/objects r/refs; touch r/HEAD", {"r/config": None}, []),
        ("mkdir -p r/objects r/refs", {"r/config": FILE, "r/commondir": FILE}, []),
        ("mkdir -p r/objects", {"r/HEAD": FILE, "r/refs/a": None}, []),
        ("mkdir -p r/refs", {"r/HEAD": FILE}, []),
    ],
)
def test_files_that_make_a_folder_a_repository(tree, setup, nodes, flagged):
    tree.sh(setup)
    assert tree.writing(nodes) == dict.fromkeys(flagged, REPOSITORY)


@pytest.mark.parametrize(
    ("setup", "nodes", "flagged"),
    [
        ("true", {"a": link("/etc"), "d/b": link("../c"), "d/c": link("../../c"), "e": link(".")}, ["a", "d/c"]),
        ("true", {"a": link("b"), "b": link("..")}, ["a", "b"]),
        ("ln -s /etc out", {"a": link("out/passwd"), "d/b": link("../out")}, ["a", "d/b"]),
        ("mkdir d; ln -s /etc d/out; ln -s d via", {"a": link("via/out/x"), "b": link("via/in")}, ["a"]),
        ("mkdir -p d/e; ln -s /etc d/e/out", {"a": link("d/e/out"), "b": link("d/e")}, ["a"]),
        ("ln -s /etc out", {"a": link("out"), "out": FILE}, []),
        ("ln -s /etc out", {"a": link("out"), "out": None}, []),
        ("ln -s /etc out", {"a": link("out"), "out": link("inside")}, []),
        ("true", {"a": link("d/out"), "d": FOLDER, "d/out": link("/etc")}, ["a", "d/out"]),
        ("true", {"a": link("b"), "b": link("a")}, []),
    ],
)
def test_links_are_followed_as_they_will_be(tree, setup, nodes, flagged):
    tree.sh(setup)
    assert tree.writing(nodes) == dict.fromkeys(flagged, LEAVES)


@pytest.mark.parametrize(("length", "found"), [(41, {"0": LEAVES}), (42, {})])
def test_a_chain_is_followed_further_than_linux_would(tree, length, found):
    for number in range(1, length - 1):
        (tree.top / str(number)).symlink_to(str(number + 1))
    (tree.top / str(length - 1)).symlink_to("/etc")
    assert tree.writing({"0": link("1")}) == found


def test_an_ignored_link_may_leave(tree):
    assert tree.find(Change(0, "a", None, link("/etc"), ignored=True)) == {}


def test_a_virtual_environments_python_may_leave(tree):
    links = {"v/bin/python": link(PYTHON), "v/bin/python3": link("python")}
    assert tree.writing(links) == dict.fromkeys(links, LEAVES)
    assert tree.writing({**links, "v/pyvenv.cfg": FILE}) == {}
    tree.sh(f"mkdir -p v/bin; ln -s {PYTHON} v/bin/python")
    assert tree.writing({"a": link("v/bin/python"), "v/pyvenv.cfg": FILE}) == {}
    tree.sh("touch v/pyvenv.cfg")
    assert tree.writing(links) == {}


def test_what_passes_for_an_interpreter(tree):
    tree.sh("mkdir -p bin/python2; touch bin/python bin/python3; chmod +x bin/python3")
    made = {"/w/v/pyvenv.cfg"}
    for target in (PYTHON, "/nowhere/bin/pypy3.10", "/nowhere/bin/python3.13t", f"{tree.top}/bin/python3"):
        assert is_interpreter("/w/v/bin/python", target, made), target
    odd = ("/bin/sh", "/nowhere/bin/python/a", "/nowhere/python", "../bin/python", "/nowhere/../bin/python")
    for target in (*odd, f"{tree.top}/bin/python", f"{tree.top}/bin/python2"):
        assert not is_interpreter("/w/v/bin/python", target, made), target
    assert not is_interpreter("/w/v/bin/pip", PYTHON, made)


def test_every_new_commit_is_judged(tree):
    script = """
        mkdir -p r/objects r/refs; touch a .envrc r/HEAD r/objects/a r/refs/a; ln -s /etc out; ln -s a in
        git add -A; git commit -qm one; git rm -q .envrc .npmrc; git commit -qm two"""
    tree.run_in_git(script, first="touch .npmrc .netrc")
    reasons = {".envrc": TOOLS, ".npmrc": TOOLS, "out": LEAVES, "r/HEAD": REPOSITORY}
    assert tree.find() == {path: reason + COMMITTED for path, reason in reasons.items()}


def test_a_commit_that_takes_a_repository_apart_makes_none(tree):
    tree.run_in_git("git rm -rq r; git commit -qm one", first="mkdir r; touch r/HEAD r/commondir")
    assert tree.find() == {}


def test_the_advice_covers_a_path_that_is_both_committed_and_written(tree):
    tree.run_in_git("touch 'a b.p12'; git add -A; git commit -qm one")
    advice = "--exclude .git --exclude 'a b.p12' leaves out both"
    assert tree.writing({"a b.p12": FILE}) == {"a b.p12": f"{TOOLS}, and a new commit changes it; {advice}"}


def test_excluding_a_path_leaves_out_what_is_staged_but_no_commit(tree):
    tree.run_in_git("touch .env; git add -A; git commit -qm one; touch a .envrc; ln -s /etc out; git add -A")
    kept = {".env": TOOLS + COMMITTED, "out": LEAVES + STAGED}
    assert tree.find() == {**kept, ".envrc": TOOLS + STAGED}
    assert tree.find(is_wanted=lambda path: path == f"{tree.top}/out") == kept


def test_every_repository_is_judged(tree):
    tree.run_in_git("touch .env; git add -A; git commit -qm one; touch .envrc; git add -A")
    tree.run_in_git("true")
    assert tree.find() == {".env": TOOLS + COMMITTED, ".envrc": TOOLS + STAGED}
