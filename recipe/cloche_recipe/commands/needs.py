"""Collects what a script's commands need: programs, hosts and credentials."""

import re

from cloche_recipe.commands.options import Arguments
from cloche_recipe.commands.table.row import URL

# These say which commands that are not in the table use the network. All such commands are unsafe to repeat.
_OTHER_INSTALLERS = ("apk", "apt", "apt-get", "brew", "bundle", "conda", "dnf", "docker", "gem", "go", "rustup", "yum")
_SERVICE_BY_INSTALLER = {
    **dict.fromkeys(_OTHER_INSTALLERS, "other"),
    **dict.fromkeys(("pip", "pipx", "poetry", "uv"), "pypi"),
    **dict.fromkeys(("npm", "pnpm", "yarn"), "npm"),
    "cargo": "crates",
}
# An installer uses the network with these subcommands.
_NETWORK_SUBCOMMANDS = (
    "add", "audit", "ci", "download", "fetch", "get", "install", "i", "lock", "login", "publish", "pull", "push",
    "search", "sync", "update", "upgrade", "view",
)  # fmt: skip
# These use the network whatever their subcommand is.
_CLIENTS = ("aws", "az", "crane", "gcloud", "glab", "gsutil", "helm", "kubectl", "oras", "rclone", "skopeo", "vault")


class Needs:
    """Lists what a script needs, in the order in which its commands do, with repeats."""

    def __init__(self) -> None:
        self.programs: list[str] = []
        self.services: list[str] = []  # one for each use of the network
        self.urls: list[str] = []
        self.remotes: list[str] = []
        self.credentials: list[str] = []

    def add_known(self, name: str, reaches: str, arguments: Arguments) -> None:
        """Adds the needs of a command in the table that uses the network. `reaches` is as its row has it."""
        urls_in_flags = arguments.marked(URL)
        self.urls += urls_in_flags
        has_own_index = urls_in_flags and arguments.has("-i --index-url --registry")
        self.services.append("url" if has_own_index else reaches)
        if reaches == "url":
            self.urls += _urls_among_operands(arguments)
        elif reaches == "remote":
            self.remotes.append(arguments.operands[0].text if arguments.operands else "origin")
        if reaches == "github" or name == "git push":
            self.credentials.append(reaches)

    def add_unknown(self, program: str, words: list[str]) -> None:
        """Adds the likely needs of a command that is not in the table."""
        if program == "gh":
            self.services.append("github")
            self.credentials.append("github")
        elif program in _CLIENTS:
            self.services.append("other")
        elif program in _SERVICE_BY_INSTALLER and any(word in _NETWORK_SUBCOMMANDS for word in words):
            self.services.append(_SERVICE_BY_INSTALLER[program])


def _urls_among_operands(arguments: Arguments) -> list[str]:
    operands = arguments.operand_texts
    if not arguments.objections:
        return operands
    # The values of unknown flags are among the operands, so only a scheme marks a URL.
    with_scheme = [text for text in operands if re.match(r"https?://", text)]
    return with_scheme or operands[-1:]
