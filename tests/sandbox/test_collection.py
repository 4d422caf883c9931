"""Tests the bound on what the host takes from git in the sandbox."""

import sys

WITH_SMALL_BOUND = """
from cloche_cli.main import main
from cloche_sandbox.run import collection
collection.MAX_GIT_TEXT = 2000
main()
"""


def test_a_list_of_refs_that_was_cut_is_not_taken_for_the_whole(project):
    project.git_init()
    project.sh("for n in $(seq 60); do git branch side-$n; done; git pack-refs --all")
    before = project.sh("git for-each-ref")
    recipe = project.recipe("git commit -q --allow-empty -m second; git pack-refs --all")
    project.finish(project.popen([sys.executable, "-c", WITH_SMALL_BOUND, "recipe", "run", recipe])).ok()
    refused = project.cloche("runs", "apply")
    assert project.sh("git for-each-ref") == before
    assert refused.code == 1
    assert "--exclude .git" in refused.stderr
