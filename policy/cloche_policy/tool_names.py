"""Relates the names that agent CLIs give their tools to Amplifier's, in which modes are written."""

MCP_SERVER = "recipes"
RECIPE_TOOLS = ("recipe_execute", "recipe_resume", "recipe_list", "recipe_validate")
ALWAYS_SAFE = ("mode", "todo")

# Amplifier's name for a tool, and what Claude Code, Codex and Copilot call it.
_CLI_NAMES = {
    "bash": "Bash bash exec_command write_stdin read_bash write_bash stop_bash list_bash Monitor",
    "read_file": "Read view view_image",
    "write_file": "Write create",
    "edit_file": "Edit edit NotebookEdit",
    "glob": "Glob",
    "grep": "Grep rg",
    "web_fetch": "WebFetch",
    "web_search": "WebSearch",
    "load_skill": "Skill skill",
    "delegate": "Agent Task task spawn_agent collaborationspawn_agent read_agent list_agents ListAgents",
    "todo": "TodoWrite TaskCreate TaskUpdate TaskList TaskGet update_plan update_todo",
    "recipes": " ".join(f"mcp__{MCP_SERVER}__{tool} {MCP_SERVER}-{tool}" for tool in RECIPE_TOOLS),
}


def _by_cli_name() -> dict[str, tuple[str, ...]]:
    names: dict[str, tuple[str, ...]] = {}
    for amplifier_name, cli_names in _CLI_NAMES.items():
        for cli_name in cli_names.split():
            names[cli_name] = (amplifier_name,)
    names["apply_patch"] = ("write_file", "edit_file")  # it does both, so it needs both
    return names


_AMPLIFIER_NAMES = _by_cli_name()
KNOWN = (*_CLI_NAMES, *_AMPLIFIER_NAMES, *ALWAYS_SAFE, "LSP", "python_check")


def amplifier_names(tool: str) -> tuple[str, ...]:
    """Returns each of Amplifier's tools whose work a CLI's tool does. An unknown tool stands for itself."""
    return _AMPLIFIER_NAMES.get(tool, (tool,))


def in_known_case(written: str) -> str:
    """Returns a known tool's name whatever its letter case, and any other name as it was written."""
    if written in KNOWN:
        return written
    for name in KNOWN:
        if name.lower() == written.strip().lower():
            return name
    return written
