"""What a script does, judged by the names of its commands."""

from collections.abc import Iterator
from functools import cache

_ALWAYS = "aws az curl dig ftp gcloud gh glab helm http kubectl nc npx ping rsync scp sftp ssh uvx wget".split()  # noqa: SIM905
_PACKAGES = "add audit ci download fetch get install i lock publish pull push search sync update upgrade view"
_BY_SUBCOMMAND = {
    "git": "clone fetch ls-remote pull push submodule",
    "docker": "build login pull push",
    **dict.fromkeys(("apk", "apt", "apt-get", "brew", "bundle", "cargo", "conda", "dnf", "gem", "go"), _PACKAGES),
    **dict.fromkeys(("npm", "pip", "pip3", "pipx", "pnpm", "poetry", "rustup", "uv", "yarn", "yum"), _PACKAGES),
}
# These run a command that is named among their arguments.
_WRAPPERS = ("command", "env", "exec", "nice", "nohup", "python", "python3", "sudo", "time", "timeout", "xargs")


@cache
def uses_network(command: str) -> bool:
    return any(_reaches_out(words) for words in _simple_commands(command))


def _reaches_out(words: list[str]) -> bool:
    names = [word.rpartition("/")[2] for word in words]
    if names[:2] == ["command", "-v"]:
        return False
    candidates = names[:16] if names[0] in _WRAPPERS else names[:1]
    return any(
        name in _ALWAYS or not set(_BY_SUBCOMMAND.get(name, "").split()).isdisjoint(words[index + 1 :])
        for index, name in enumerate(candidates)
    )


def _simple_commands(script: str) -> Iterator[list[str]]:
    import tree_sitter
    import tree_sitter_bash

    source = script.encode(errors="replace")
    pending = [tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language())).parse(source).root_node]
    while pending:
        node = pending.pop()
        pending += node.named_children
        if node.type == "command" and (name := node.child_by_field_name("name")):
            words = (name, *node.children_by_field_name("argument"))
            # No name is long, and whole arguments would be copied once for each level of `$(…)`.
            spans = (source[max(word.start_byte, word.end_byte - 200) : word.end_byte] for word in words)
            yield [span.decode(errors="replace").strip("'\"\\") for span in spans]
