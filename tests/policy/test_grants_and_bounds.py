"""Tests which values a policy refuses, what its flags and credentials grant, and what of it may be stored."""

import stat
from pathlib import Path

import pytest

from cloche_policy import flags, folders, layers, modes, network, secrets
from cloche_policy.hosts import Target
from cloche_policy.model import Credential, Env, FlagPattern, Host, NetworkPolicy, Policy, from_data
from cloche_policy.tokens import tokens_in
from cloche_runner.shared.errors import ClocheError
from tests.support.secrets import OPAQUE, PRIVATE_KEY, TOKEN

MINE = Credential(from_env="MY", hosts=("example.test",))


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        ({"env": {"pass": ["HOME"]}}, "the sandbox's own"),
        ({"env": {"set": {"TMPDIR": "x"}}}, "the sandbox's own"),
        ({"env": {"set": {"A": "a\0b"}}}, "NUL"),
        ({"env": {"reserved": ["A*B"]}}, "not a variable name"),
        ({"network": {"allow": ["a/b"]}}, "not a host"),
        ({"credentials": {"c": {"from_env": TOKEN}}}, "not the secret itself"),
        ({"credentials": {"c": {"from_env": "made-up-secret"}}}, "not the secret itself"),
        ({"credentials": {"c": {"hosts": ["a/b"]}}}, "not a host"),
        ({"credentials": {"c": {"header": "X-Key: no placeholder"}}}, "write header like"),
        ({"credentials": {"c": {"header": "X-Key: {}\r\nX-More: 1"}}}, "write header like"),
        ({"agents": {"base_url": "https://me:pw@example.test"}}, "no user name or query"),
        ({"agents": {"base_url": "https://example.test/v1?key=x"}}, "no user name or query"),
        ({"agents": {"max_requests": 0}}, "at least 1"),
        ({"retries": {"attempts": 0}}, "at least 1"),
        ({"retries": {"max_delay": float("nan")}}, "at least 0"),
        ({"timeouts": {"run": -1}}, "at least 0"),
        # To an engine, 0 means no limit.
        ({"limits": {"memory": 0}}, "at least 32m"),
        ({"limits": {"pids": 0}}, "at least 8"),
        ({"limits": {"cpus": 0}}, "at least 0.01"),
        ({"limits": {"disk": 0}}, "at least 1"),
        ({"limits": {"pids": 1 << 62}}, "too large"),
    ],
)
def test_these_values_are_refused(data, reason):
    with pytest.raises(ValueError, match=reason):
        from_data(data)


def access_of(policy, **environ):
    return network.access(policy, network.grants(policy, environ).usable)


def test_a_credential_does_not_open_a_read_only_host_to_writes():
    exact = Credential(from_env="MY", hosts=("api.example.test",))
    policy = Policy(network=NetworkPolicy((Host("*.example.test", "read"),)), credentials={"mine": exact})
    assert access_of(policy, MY=OPAQUE).rule_for(Target("api.example.test", 443)).read_only


@pytest.mark.parametrize("value", ["", " ", "two\nlines", "pässword"])
def test_a_credential_with_no_usable_secret_allows_no_host_and_its_variable_stays_out(value):
    policy = Policy(credentials={"mine": MINE})
    assert access_of(policy, MY=value).rule_for(Target("example.test", 443)) is None
    assert secrets.credential_variables(policy) == {"MY"}


@pytest.mark.parametrize(
    "target",
    [Target("github.com", 80), Target("api.github.com", 80), Target("objects.githubusercontent.com", 443)],
    ids=str,
)
def test_the_github_token_is_not_added_for_these(target):
    access = access_of(Policy(credentials={"github": Credential()}), GH_TOKEN=TOKEN)
    assert access.headers_for(Target("github.com", 443))
    assert access.headers_for(target) == {}


def test_a_github_token_from_a_named_variable_has_no_fallback_and_keeps_all_three_out():
    policy = Policy(credentials={"github": Credential(from_env="MY")})
    assert network.grants(policy, {"GH_TOKEN": TOKEN}).usable == []
    assert secrets.credential_variables(policy) == {"MY", "GH_TOKEN", "GITHUB_TOKEN"}


def in_force(home, *given, **environ):
    flag_layers = [layer for each in given for layer in flags.layers_of(each, home)]
    return layers.policy_in_force(None, flag_layers, {"HOME": str(home), **environ}, home).policy


def test_another_credential_with_no_hosts_is_not_taken_for_githubs(tmp_path):
    with pytest.raises(ClocheError, match="needs from_env and hosts"):
        in_force(tmp_path, CLOCHE_CREDENTIALS__MINE__FROM_ENV="MY")


def test_a_github_credential_for_other_hosts_must_name_its_variable(tmp_path):
    with pytest.raises(ClocheError, match="needs from_env and hosts"):
        in_force(tmp_path, CLOCHE_CREDENTIALS__GITHUB__HOSTS='["example.test"]')


def test_a_policy_file_that_is_a_broken_link_is_not_passed_over(tmp_path):
    path = layers.default_file({"HOME": str(tmp_path)})
    path.parent.mkdir(parents=True)
    path.symlink_to(tmp_path / "gone")
    with pytest.raises(ClocheError, match="Cannot read the policy file"):
        in_force(tmp_path)


def test_a_variable_for_one_key_wins_over_one_for_its_section_in_any_order(tmp_path):
    assert in_force(tmp_path, CLOCHE_LIMITS__PIDS="64", CLOCHE_LIMITS='{"pids": 99}').limits.pids == 64


def test_amplihacks_timeout_must_be_a_number_and_yields_to_cloches_own(tmp_path):
    with pytest.raises(ClocheError, match="whole number of seconds"):
        in_force(tmp_path, **{layers.RUN_TIMEOUT_VARIABLE: "1h"})
    assert in_force(tmp_path, CLOCHE_TIMEOUTS__RUN="5", **{layers.RUN_TIMEOUT_VARIABLE: "9"}).timeouts.run == 5


def test_the_cache_of_validated_policies_is_closed_to_other_users(tmp_path):
    in_force(tmp_path, CLOCHE_IMAGE="mine")
    cache = tmp_path / ".cache/cloche"
    assert [stat.S_IMODE(folder.stat().st_mode) for folder in (cache, cache / "policies")] == [0o700, 0o700]


def test_a_half_written_cache_entry_is_validated_again(tmp_path):
    in_force(tmp_path, CLOCHE_IMAGE="mine")
    (entry,) = (tmp_path / ".cache/cloche/policies").iterdir()
    entry.write_text('{"ima')
    assert in_force(tmp_path, CLOCHE_IMAGE="mine").image == "mine"


def test_the_paths_in_flags_mean_the_same_wherever_a_run_is_resumed(tmp_path):
    (tmp_path / "mine.md").touch()
    mounts = flags.Flag("--mount", "workspace.mounts", ("data", "~/x"))
    policy = in_force(tmp_path, mounts, flags.Flag("--mode", "agents.mode", "mine.md"))
    assert policy.workspace.mounts == (str(tmp_path / "data"), "~/x")
    assert policy.agents.mode == str(tmp_path / "mine.md")


def test_a_file_in_the_working_directory_does_not_stand_in_for_a_named_mode(tmp_path):
    (tmp_path / "plan").write_text("---\nmode: {default_action: allow}\n---\n")
    chosen = in_force(tmp_path, flags.Flag("--mode", "agents.mode", "plan")).agents.mode
    assert not modes.load(chosen, {"HOME": str(tmp_path)}, tmp_path).allows_unlisted


def test_only_a_flags_pattern_is_marked_as_given_for_this_run(tmp_path):
    policy = in_force(tmp_path, flags.Flag("--show", "workspace.show", ("b",)), CLOCHE_WORKSPACE__SHOW='["a"]')
    assert [isinstance(pattern, FlagPattern) for pattern in policy.workspace.show] == [False, True]


def test_a_relative_home_does_not_lead_into_the_working_directory():
    assert folders.home({"HOME": "."}).is_absolute()


def test_the_digest_goes_by_values_and_not_by_their_order():
    def digest(**values):
        return layers.digest(Policy(env=Env(set=values)))

    assert digest(A="1", B="2") == digest(B="2", A="1") != digest(A="1", B="3")


def test_a_stored_policy_does_not_pass_a_secret_that_it_had_set():
    policy = Policy(env=Env(pass_=("MY_TOKEN", "OTHER"), set={"MY_TOKEN": OPAQUE}))
    assert secrets.without_secrets(policy).env == Env(pass_=("OTHER",))


@pytest.mark.parametrize(
    ("secret", "part"),
    [
        (PRIVATE_KEY, OPAQUE * 3),
        (f"https://example.test/hook/{OPAQUE}", f"/hook/{OPAQUE}"),
        (f'[{{"password": "{OPAQUE}"}}]', OPAQUE),
        (f"Server=db;Password={OPAQUE}", OPAQUE),
    ],
    ids=["a key's line", "a webhook's path", "a member in a list", "a setting"],
)
def test_a_part_that_is_secret_on_its_own_is_found(secret, part):
    assert part in secrets.parts_of(secret)


def test_a_private_key_that_is_cut_short_is_still_a_secret():
    start, _, _ = PRIVATE_KEY.partition("-----END")
    assert tokens_in(start) == [start]


def test_a_block_by_one_mode_wins_over_consent_for_another():
    asks = modes.Mode("asks", "", {"confirm": frozenset({"bash"})}, True, "")
    blocks = modes.load("recipe-runner", {}, Path("/"))
    assert modes.rule_on("Bash", [asks, blocks], set()).action == "block"


def test_a_patch_is_blocked_if_writing_is_although_editing_only_needs_consent():
    mode = modes.Mode("m", "", {"confirm": frozenset({"edit_file"})}, False, "")
    assert mode.action("apply_patch") == "block"
