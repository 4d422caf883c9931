import subprocess

import pytest

from cloche_policy.model import Workspace
from cloche_sandbox import git
from cloche_sandbox.box import hidden


def scan(root, files, repository=None, **rules):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return hidden.scan(str(root), repository, Workspace(**rules), [], is_git_dir=False)


def test_secret_files_are_hidden_at_every_depth(tmp_path):
    secret = [".env", "a/.env.local", "a/b/.npmrc", "a/id_rsa", "x.tfstate"]
    files = dict.fromkeys([*secret, ".aws/credentials", "env.py", "id_rsa.pub", "v/.env/pyvenv.cfg"], "")
    files |= {"cert.pem": "-----BEGIN CERTIFICATE-----", "key.pem": "-----BEGIN EC PRIVATE KEY-----"}
    assert scan(tmp_path, files).hidden == sorted([*secret, ".aws", "key.pem"])


def test_rules_hide_and_show(tmp_path):
    files = dict.fromkeys([".env", ".env.test", "a/x.db", ".aws/config", ".aws/credentials"], "")
    found = scan(tmp_path, files, hide=("*.db",), show=(".env.test", ".aws/config"))
    assert found.hidden == [".aws/credentials", ".env", "a/x.db"]


def test_the_target_of_a_secret_link_is_hidden(tmp_path):
    (tmp_path / ".env").symlink_to("values")
    assert scan(tmp_path, {"values": ""}).hidden == [".env", "values"]


def test_tracked_files_stay(tmp_path):
    (tmp_path / ".env.example").touch()
    subprocess.run("git init -q && git add -f .env.example", shell=True, cwd=tmp_path, check=True)
    assert scan(tmp_path, {".env": ""}, git.repository_at(tmp_path)).hidden == [".env"]


@pytest.mark.parametrize(
    "config",
    [
        '[remote "o"]\n\turl = https://me:HUSH@example.invalid/r',
        '[remote "o"]\n\tpushurl = "HTTPS://HUSH@example.invalid/r"',
        '[remote "o"]\n\turl = https://me@mail:a@HUSH@example.invalid/r',
        '[remote "o"]\n\turl = ftp://me:HUSH@example.invalid/r',
        '[url "https://x:HUSH@example.invalid/"]\n\tinsteadOf = gh:',
        '[http "https://example.invalid/"]\n\textraheader = AUTHORIZATION: basic HUSH',
        "[http] extraHeader=Authorization: HUSH",
        "[http]\r\n\textraheader = Authorization: \\\r\n HUSH\r",
        "[http]\n\tproxy = socks5://me:HUSH@example.invalid",
        "[http]\n\tproxy = me:HUSH@example.invalid:3128",
        '[credential]\n\thelper = "!f() { echo password=HUSH; }; f"',
        "[sendemail]\n\tsmtpPass = HUSH",
        "[github]\n\toauth-token = HUSH",
        "[github]\n\t# token = HUSH",
        "[tool]\n\tapiKey = HUSH",
    ],
)
def test_git_config_loses_its_credentials_and_nothing_else(tmp_path, config):
    files = {".git/HEAD": "", ".git/config": f"{config}\n[user]\n\tname = Tess\n"}
    clean = scan(tmp_path, files).rewritten.get(".git/config", files[".git/config"].encode())
    assert b"HUSH" not in clean
    read = subprocess.run(["git", "config", "-f", "-", "user.name"], input=clean, capture_output=True)
    assert read.stdout == b"Tess\n"


def test_nested_git_configs_are_cleaned_and_harmless_ones_left(tmp_path):
    folders = [".git", ".git/modules/m", "vendor/.git", "plain"]
    files = {f"{folder}/{name}": "[a]\ntoken = x\n" for folder in folders for name in ("HEAD", "config")}
    files[".git/config"] = "[a]\nurl = ssh://git@example.invalid/r\nurl = git@example.invalid:r\n"
    assert scan(tmp_path, files).rewritten == dict.fromkeys([".git/modules/m/config", "vendor/.git/config"], b"[a]\n\n")
