"""Runs the commands that the docs show, and follows their links."""

import re
import sys

import pytest

from tests.support.models import Model, in_order
from tests.support.project import BIN, REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
BLOCKS = [
    (page, *block) for page in PAGES for block in re.findall(r"(?ms)^```(sh|python)\n(.*?)^```", page.read_text())
]
# The suite itself, and what `make trials` covers.
ELSEWHERE = ("make ", "docker compose ", "pipx ", "uv tool ", "claude mcp ", "codex mcp ")
NAMED = (
    "install.yaml",
    "open-pr.yaml",
    "fix.yaml",
    "theirs.yaml",
    "release.yaml",
    ".claude/recipes/default-workflow.yaml",
)
GATE = "{name: g, description: d, version: 1.0.0, stages: [{name: s, steps: [{id: a, type: bash, command: touch f}], approval: {required: true, prompt: p}}]}"


@pytest.mark.parametrize(
    ("page", "language", "text"), BLOCKS, ids=[f"{page.stem}-{n}" for n, (page, *_) in enumerate(BLOCKS)]
)
def test_the_commands_work(project, page, language, text):
    recipe = "{name: r, steps: [{id: a, command: echo made > made}]}"
    project.git_init(
        {
            **dict.fromkeys(NAMED, recipe),
            "examples/demo.yaml": (REPOSITORY / "examples/demo.yaml").read_text(),
            "gate.yaml": GATE,
            "Makefile": "test:\n\ttrue\n",
        }
    )
    project.write({f"../shims/{name}": "#!/bin/sh\necho made-up-token\n" for name in ("gh", "amplihack")})
    project.sh("chmod +x ../shims/*")
    project.env["PATH"] = f"{project.base}/shims:{BIN}:{project.env['PATH']}"
    if "runs approve" in text:
        project.cloche("recipe", "run", "gate.yaml")
    elif "runs resume" in text:
        project.run('test -n "$SSL_CERT_FILE"')
    elif text.startswith("cloche runs diff"):
        project.run("echo made > made")
    lines = [line for line in text.replace("\\\n", "").splitlines() if not line.startswith(ELSEWHERE)]
    with Model(in_order("done")) as model:
        model.serve(project, "claude")
        program = [sys.executable, "-c", text] if language == "python" else ["bash", "-ec", "\n".join(lines)]
        assert project.finish(project.popen(program)).code == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
