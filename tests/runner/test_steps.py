"""Steps as users meet them, on the real engine. Most of these restate a public bug report."""

import json

from tests.support.project import CLOCHE

VALUE = 'it\'s (ok); $(touch made) "q" * \\n\nEND\ntouch made'


def test_a_value_is_data_in_every_position(project):
    commands = [
        "printf %s {{v}}",
        'printf %s "{{v}}"',
        "printf %s '{{v}}'",
        "cat <<END\n{{v}}\nEND",
        "cat <<'END'\n{{v}}\nEND",
    ]
    assert project.run(*commands, "ls", args=["-c", f"v={VALUE}"]).outputs == [VALUE] * 5 + [""]


def test_arithmetic_takes_only_integers(project):
    done = project.run(
        {"command": "echo $(( {{v}} ))", "continue_on_error": True}, "ls", args=["-c", "v=a[$(touch made)]"]
    )
    assert (done.statuses, done.outputs) == (["failed", "completed"], ["", ""])


def test_large_values_and_scripts_pass(anyone):
    done = anyone.run(
        {"command": "head -c 200000 /dev/zero | tr '\\0' x", "output": "medium"},
        {"command": "yes é | head -n 1500000 | tr -d '\\n'", "output": "big"},
        "printf %s {{medium}} '{{big}}' | wc -c",
        "jq -r .big $AMPLIHACK_CONTEXT_FILE | wc -c; echo ${#MEDIUM}",
        {"command": "echo late", "output": "late"},
        {"command": "jq -r .late $AMPLIHACK_CONTEXT_FILE", "output": "medium"},
        "jq -c '[.medium, .late, (.big | length), length]' $AMPLIHACK_CONTEXT_FILE",
        f"# {'x' * 300_000}\necho end {{{{late}}}}",
    )
    assert done.outputs[2:] == ["3200000", "3000001\n0", "late", "late", '["late","late",1500000,3]', "end late"]


def test_many_values_stay_within_the_environment_budget(project):
    steps = [{"command": "head -c 90000 /dev/zero | tr '\\0' x", "output": f"v{n}"} for n in range(25)]
    done = project.run(
        *steps, 'echo "$TASK_DESCRIPTION"; printf %s {{v0}}{{v24}} | wc -c', args=["-c", "task_description=t"]
    )
    assert done.outputs[-1] == "t\n180000"


def test_numbers_keep_their_spelling_and_compare_by_value(project):
    done = project.run(
        {"command": "echo 7", "output": "n"},
        {"command": "echo 1234567e8", "output": "commit"},
        {"command": "echo {{commit}} {{id}} $ID {{ratio}}", "condition": "n == '7' and n.strip() == '7' and id == 7"},
        {"command": "echo y", "condition": "go == 'true' and k in ['p','q',] && cfg['on']"},
        {"command": "echo never", "condition": "k =="},
        args=["-c", "id=007", "-c", "ratio=1.10", "-c", "go=true", "-c", "k=q", "-c", 'cfg={"on":1}'],
    )
    assert [step["output"] for step in done.steps[2:4]] == ["1234567e8 007 007 1.10", "y"]
    assert done.steps[4]["error"].startswith("Condition error: Parse error")


def test_a_child_sees_the_parents_context_in_its_environment(project):
    project.recipe(
        "sh -c 'set -u; echo \"$TASK_DESCRIPTION|$REPO_PATH\"'",
        "printf %s {{who}} | wc -c",
        file="leaf.yaml",
        context={"who": "nobody"},
    )
    project.write({"w/f": ""})
    args = [
        "-c",
        "task_description=Ship the fix",
        "-c",
        "repo_path=/no/such/dir",
        "-c",
        f"who={'a' * 120_000}",
        "-w",
        project.dir / "w",
    ]
    done = project.run({"recipe": "leaf"}, {"recipe": "absent"}, args=args, cwd=project.home)
    assert [step["output"] for step in done.steps[0]["sub_steps"]] == ["Ship the fix|/no/such/dir", "120000"]
    assert "Sub-recipe 'absent' not found." in done.steps[1]["error"]
    assert str(project.base / "recipes") in done.steps[1]["error"]


def test_one_placeholder_keeps_its_type_for_a_child(project):
    project.recipe({"command": "echo {{m.k}} {{text}}", "condition": "not off"}, file="leaf.yaml")
    context = {"m": "{{map}}", "off": "{{no}}", "text": "is {{no}}"}
    done = project.run({"recipe": "leaf", "sub_context": context}, fields={"context": {"map": {"k": 1}, "no": False}})
    assert done.ok().steps[0]["sub_steps"][0]["output"] == "1 is false"


def test_recursion_is_bounded(project):
    done = project.run({"recipe": "recipe"}, fields={"recursion": {"max_depth": 2}})
    assert "Maximum recipe recursion depth (2) exceeded." in done.steps[0]["error"]


def test_a_missing_working_dir_is_named_and_not_made(project):
    done = project.run(
        {"command": """mkdir sub; echo 'made {"d":"sub"}'""", "parse_json": True, "output": "o"},
        {"command": "pwd", "working_dir": "{{o.d}}"},
        {"command": "pwd", "working_dir": "gone", "continue_on_error": True},
        "ls",
    )
    assert done.outputs[1::2] == [f"{project.dir}/sub", "sub"]
    assert "working_dir 'gone' does not exist" in done.steps[2]["error"]


def test_nothing_is_run_twice(project):
    done = project.run(
        {"command": "echo x >> tally; sleep 30", "timeout": 1, "continue_on_error": True},
        {"command": "echo x >> tally; echo prose", "parse_json": True},
        "wc -l < tally",
    )
    assert (done.outputs[2], done.steps[1]["degraded"]) == ("2", True)


def test_git_is_needed_only_where_a_step_needs_it(project):
    done = project.run({"command": "echo hi > f", "auto_stage": True}, "ls -A", "git status", env={"PATH": "/nowhere"})
    assert done.steps[1]["output"] == "f"
    assert f"[skip] not a git repo at {project.dir}; skipping auto-stage" in done.stderr
    needed = f"ERROR: step recipe/%s requires a git repo at {project.dir}; either `git init` or rerun from a checkout"
    assert needed % "s3" in done.stderr
    ruled = project.run("true", fields={"context": {"repo_path": ""}, "context_validation": {"repo_path": "git_repo"}})
    assert needed % "preflight-validation" in ruled.stderr
    assert "✗ 'repo_path' path '.' is not a git repository" in ruled.steps[0]["error"]


def test_auto_stage_leaves_the_users_own_work_alone(project):
    project.git_init({"mine": "", "old": "", "sub/keep": ""})
    project.write({"mine": "edited", "untracked": ""})
    step = {"command": "touch '*'; rm ../old", "auto_stage": True, "working_dir": "sub"}
    assert project.run(step, "git diff --cached --no-renames --name-only").outputs[1] == "old\nsub/*"


def test_tags_filter_steps(project):
    steps = [{"command": "true", "when_tags": tags} for tags in (["a"], ["a", "b"], ["c"], [])]
    done = project.run(*steps, args=["--include-tags", "a,x", "--exclude-tags", "b"])
    assert done.statuses == ["completed", "skipped", "skipped", "completed"]


def test_a_group_is_listed_in_file_order(project):
    project.recipe({"command": "echo kid", "output": "k"}, file="leaf.yaml")
    waits = {"command": "until [ -e b ]; do sleep .01; done; echo a", "output": "a", "timeout": 60}
    members = [{"recipe": "leaf"}, waits, {"command": "echo b[{{a}}]; touch b"}]
    done = project.run(*[{**member, "parallel_group": "g"} for member in members], "echo {{k}} {{a}}")
    assert done.outputs[1:] == ["a", "b[]", "kid a"]


def test_no_output_is_lost(project):
    done = project.run(
        *["echo hi"] * 199, "exec > >(sleep .02; cat); echo hi", fields={"recursion": {"max_total_steps": 200}}
    )
    assert done.outputs == ["hi"] * 200


def test_a_gigabyte_of_output_is_cut_in_little_memory(project):
    recipe = project.recipe("head -c 1000000000 /dev/zero", "grep VmHWM /proc/1/status | tr -dc 0-9")
    measure = "import resource, subprocess, sys; subprocess.run(sys.argv[1:]); print(resource.getrusage(-1).ru_maxrss, file=sys.stderr)"
    done = project.finish(project.popen(["python3", "-c", measure, CLOCHE, "recipe", "run", recipe, "-f", "json"]))
    first, second = json.loads(done.stdout)["step_results"]
    assert (len(first["output"]), first["output_truncated"]) == (10_000_000, True)
    assert max(int(second["output"]), int(done.stderr.split()[-1])) < 150_000


def test_a_recipe_cannot_replace_the_operators_variable(project):
    done = project.run("echo $TARGET {{target}}", fields={"context": {"target": "prod"}}, args=["--env", "TARGET=test"])
    assert done.outputs == ["test prod"]
    assert "HOME is the sandbox's own" in project.run("true", args=["--env", "HOME=/x"]).stderr
