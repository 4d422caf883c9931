"""What a script's commands need: programs, hosts and credentials."""

import re
from dataclasses import dataclass, field

from cloche_recipe.commands.options import Arguments

# The subcommands of these tools that are not in the table are unsafe. Those named here use the network.
_TOOLS = {
    **dict.fromkeys("apk apt apt-get brew bundle conda dnf docker gem go rustup yum".split(), "other"),  # noqa: SIM905
    **dict.fromkeys(("pip", "pipx", "poetry", "uv"), "pypi"),
    **dict.fromkeys(("npm", "pnpm", "yarn"), "npm"),
    "cargo": "crates",
}
# These use the network whatever their subcommand is.
_CLIENTS = ("aws", "az", "crane", "gcloud", "glab", "gsutil", "helm", "kubectl", "oras", "rclone", "skopeo", "vault")
_VERBS = "add|audit|ci|download|fetch|get|install|i|lock|login|publish|pull|push|search|sync|update|upgrade|view"


@dataclass
class Needs:
    programs: list[str] = field(default_factory=list)
    services: list[str] = field(default_factory=list)  # one for each use of the network
    urls: list[str] = field(default_factory=list)
    remotes: list[str] = field(default_factory=list)
    credentials: list[str] = field(default_factory=list)

    def add_known(self, name: str, reaches: str, arguments: Arguments) -> None:
        operands = [word.text for word in arguments.operands]
        self.urls += arguments.marked("@")
        has_own_index = arguments.marked("@") and arguments.values("-i --index-url --registry")
        self.services.append("url" if has_own_index else reaches)
        if reaches == "url":
            # Among the values of unknown flags, only a scheme marks a URL.
            marked = [text for text in operands if re.match(r"https?://", text)]
            self.urls += (marked or operands[-1:]) if arguments.objections else operands
        elif reaches == "remote":
            self.remotes += operands[:1] or ["origin"]
        if reaches == "github" or name == "git push":
            self.credentials.append(reaches)

    def add_unknown(self, tool: str, words: list[str]) -> None:
        if tool == "gh":
            self.services.append("github")
            self.credentials.append("github")
        elif tool in _CLIENTS:
            self.services.append("other")
        elif tool in _TOOLS and any(re.fullmatch(_VERBS, word) for word in words):
            self.services.append(_TOOLS[tool])
