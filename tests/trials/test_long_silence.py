"""No limit of ours, or of the engine's client, ends a healthy step that says nothing for minutes."""


def test_a_long_silent_step_completes(project):
    assert project.run("sleep 125; echo ok").ok().json["step_results"][0]["output"] == "ok"
