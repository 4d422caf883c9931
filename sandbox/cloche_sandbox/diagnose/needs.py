"""What a recipe appears to need, beside what the policy and this machine would give it. Starts no container."""

import os
import re
import shlex
import shutil
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from cloche_policy import hosts, needs, network
from cloche_policy.hosts import PRESETS, Target
from cloche_policy.model import Policy
from cloche_policy.needs import Need
from cloche_recipe import context, search
from cloche_recipe.tree import load_tree
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.core.environment import find_program
from cloche_sandbox.core.git import QUICK_SECONDS, GitError
from cloche_sandbox.engines.base import may_be_host_image
from cloche_sandbox.guest.agent_cli import choose_cli
from cloche_sandbox.run.job import git_for, workspace_for
from cloche_sandbox.run.request import Request, places_for
from cloche_sandbox.workspace import areas, programs

ADVICE = "This is advice, from a reading of shell text: scripts, tools and agents may need more, skipped steps less."
_SECTIONS = ("hosts", "credentials", "programs", "agents")


class Item(NamedTuple):
    section: str
    name: str
    granted: bool | None  # None: it cannot be told before the run
    note: str = ""
    flag: tuple[str, ...] = ()


def forecast(request: Request, policy: Policy, caller: Caller) -> dict[str, Any]:
    environ = caller.environ
    places = places_for(request, caller)
    tree = load_tree(search.find(request.recipe, places), places)
    given = context.resolve(tree, request.context, environ)
    located = workspace_for(places, given, policy)
    survey = needs.survey(tree, given, policy)
    judge = _Judge(policy, located, caller)
    users: dict[Item, dict[str, None]] = defaultdict(dict)
    for need, steps in survey.needs.items():
        for item in judge.items(need):
            users[item] |= dict.fromkeys(steps)
    items = sorted(users, key=lambda item: (_SECTIONS.index(item.section), item.name))
    return {
        "recipe": tree.top.name,
        **{
            section: [
                {"name": item.name, "granted": item.granted, "note": item.note, "steps": list(users[item])}
                for item in items
                if item.section == section
            ]
            for section in _SECTIONS
        },
        "steps": survey.steps,
        "flags": _flags(items),
        "warnings": survey.warnings + judge.warnings + judge.access.warnings,
        "advice": ADVICE,
    }


def _flags(items: Iterable[Item]) -> str:
    flags = dict.fromkeys(item.flag for item in items if item.flag)
    if ("--credential", "github") in flags:  # it brings its hosts
        for name in ("github", *PRESETS["github"]):
            flags.pop(("--allow-host", name), None)
    return shlex.join(word for flag in flags for word in flag)


class _Judge:
    def __init__(self, policy: Policy, located: areas.Workspace, caller: Caller) -> None:
        environ = caller.environ
        self.policy, self.located, self.environ = policy, located, environ
        self.grants, self.warnings = network.grants(policy, environ)
        self.access = network.access(policy, self.grants)
        self.granted = programs.grants(located, policy, list(policy.workspace.tools), caller)
        areas = [area.path for area in (*located.areas, *self.granted.areas)]
        self.visible = [*programs.host_binds(located, environ)[0], *self.granted.files, *areas]
        self._remotes: dict[str, list[str]] | None = None

    def items(self, need: Need) -> list[Item]:
        if need.kind == "url":
            return self._url(need.name)
        if need.kind == "remote":
            return self._remote(need.name, need.pushes)
        if need.kind == "program":
            # A relative path names a file of the project's.
            return [] if "/" in need.name and not need.name.startswith("/") else [self._program(need.name)]
        return [{"service": self._service, "credential": self._credential, "agent": self._agent}[need.kind](need.name)]

    def _url(self, url: str) -> list[Item]:
        scheme, marked, rest = url.partition("://")
        scheme, rest = (scheme.lower(), rest) if marked else ("http", url)
        if scheme == "file":
            return []
        authority = re.split(r"/|(?<!\$\{)\?|#", rest)[0].rpartition("@")[2]
        if "${" in scheme + authority or not authority:
            return [_unknown("a URL that is only known when the step runs")]
        if scheme not in ("http", "https"):
            return [Item("hosts", authority, False, f"the gateway does not carry {scheme[:20]}")]
        try:
            target = hosts.parse_target(authority, 443 if scheme == "https" else 80)
        except ValueError:
            return [_unknown("a URL whose host cannot be read")]
        if target.host in hosts.OWN_LOOPBACK:  # it needs no grant, and works only if a step starts that server
            return [Item("hosts", str(target), None, hosts.loopback_advice(target))]
        return [self._host(target)]

    def _host(self, target: Target) -> Item:
        # With its port, a host that is called `github` is not taken for the preset.
        plain = target.port in hosts.WEB_PORTS and target.host not in (*PRESETS, hosts.LOOPBACK_NAME)
        name = hosts.bracketed(target.host) if plain else str(target)
        if rule := self.access.rule_for(target):
            return Item("hosts", name, True, "read only" if rule.read_only else "")
        if remedy := self.access.missing_secret(target):
            return Item("hosts", name, False, remedy)
        try:
            hosts.parse_rules(name)
        except ValueError as error:
            return Item("hosts", name, False, str(error))
        return Item("hosts", name, False, flag=("--allow-host", name))

    def _service(self, name: str) -> Item:
        if name not in PRESETS:
            return _unknown("a tool that picks its own hosts")
        rules = [rule for host in PRESETS[name] if (rule := self.access.rule_for(Target(host, 443)))]
        if len(rules) < len(PRESETS[name]):
            targets = [Target(host, 443) for host in PRESETS[name]]
            remedies = [self.access.missing_secret(target) for target in targets if not self.access.rule_for(target)]
            if all(remedies):
                return Item("hosts", name, False, remedies[0])
            return Item("hosts", name, False, "only some of its hosts" if rules else "", ("--allow-host", name))
        return Item("hosts", name, True, "read only" if any(rule.read_only for rule in rules) else "")

    def _remote(self, name: str, pushes: bool) -> list[Item]:
        urls = [name] if re.search(r"[:/]", name) else self._remote_urls().get(name)
        if not urls:
            return [_unknown("a git remote whose URL is not known")]
        items = []
        for url in urls:
            if url.startswith(("git@github.com:", "ssh://git@github.com/")):  # the credential turns these to HTTPS
                items += [self._host(Target("github.com", 443)), self._credential("github")]
            elif over_ssh := re.match(r"(?:[^/@:]+@)?([\w.-]+):(?!//)", url):
                items += self._url(f"ssh://{over_ssh[1]}")
            elif "://" in url or url.startswith("${"):
                items += (found := self._url(url))
                if pushes and any(item.name == "github.com" for item in found):
                    items.append(self._credential("github"))
        return items

    def _remote_urls(self) -> dict[str, list[str]]:
        if self._remotes is None:
            self._remotes = defaultdict(list)
            for repository in (area.repository for area in self.located.areas if area.repository):
                with suppress(GitError):
                    query = ("config", "-z", "--get-regexp", r"^remote\..*\.(push)?url$")
                    printed = git_for(self.located, self.environ).run(
                        repository, *query, ok=(0, 1), timeout=QUICK_SECONDS
                    )
                    for entry in os.fsdecode(printed).split("\0")[:-1]:
                        key, _, url = entry.partition("\n")
                        self._remotes[key.removeprefix("remote.").rpartition(".")[0]].append(url)
        return self._remotes

    def _credential(self, name: str) -> Item:
        if name not in self.policy.credentials:
            return Item("credentials", name, False, flag=("--credential", name))
        usable = any(grant.name == name for grant in self.grants)
        return Item("credentials", name, usable, "" if usable else "the policy names it, but it has no usable secret")

    def _program(self, name: str) -> Item:
        if name in self.granted.programs:
            return Item("programs", name, True)
        if not may_be_host_image(self.policy.image):
            return Item("programs", name, None, f"if the image {self.policy.image} lacks it, add --tool")
        if "\0" in name:
            return Item("programs", name, False, "not installed here")
        inside = shutil.which(name, path=programs.search_path(self.visible, self.environ))
        roots = tuple(f"{os.path.realpath(path)}/" for path in self.visible)
        if inside and f"{os.path.realpath(inside)}/".startswith(roots):
            return Item("programs", name, True)
        if find_program(name, self.environ):
            return Item("programs", name, False, flag=("--tool", name))
        return Item("programs", name, False, "not installed here")

    def _agent(self, name: str) -> Item:
        if self.policy.agents.cli:
            return Item("agents", name, True)
        cli = "auto" if self.environ.get("AMPLIHACK_AGENT_BINARY") else choose_cli("auto", self.environ)
        return Item("agents", name, False, flag=("--agent", cli))


def _unknown(note: str) -> Item:
    return Item("hosts", "unknown", None, note)
