import os
import random
import subprocess

import pytest

from cloche_policy.model import WorkspacePolicy
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.core import paths
from cloche_sandbox.core.git import Git
from cloche_sandbox.core.repository import repository_at
from cloche_sandbox.workspace.areas import Area
from cloche_sandbox.workspace.hiding import bulk, rule, scanning
from tests.support.secrets import OPAQUE, PRIVATE_KEY, SECRET_FILES, TOKEN


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode("latin-1"))


def scan(root, files, repository=None, **rules):
    write(root, files)
    return scanning.scan(str(root), repository, WorkspacePolicy(**rules), [], Git(os.environ, []), is_git_dir=False)


def scan_areas(*areas, own=(), tools=(), environ=os.environ, **rules):
    return scanning.scan_areas(list(areas), WorkspacePolicy(**rules), list(own), tools, Git(environ, []))


def area(root, role="workspace", repository=None):
    return Area(str(root), role, str(root), repository)


def checkout(root, tracked):
    write(root, tracked)
    subprocess.run("git init -q && git add -Af", shell=True, cwd=root, check=True)
    return repository_at(root)


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HOME", str(folder := tmp_path_factory.mktemp("home")))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return folder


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
    assert scan(tmp_path, {".env": ""}, repository_at(tmp_path)).named == (".env",)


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
        '[remote "o"]\n\turl = "https://example.invalid/r?private_token=HUSH"',
        "[sendemail]\n\tsmtpPass = HUSH",
        "[github]\n\toauth-token = HUSH",
        "[github]\n\t# token = HUSH",
        "[tool]\n\tapiKey = HUSH",
        f"[tool]\n\tanything = {TOKEN}HUSH",
    ],
)
def test_git_config_loses_its_credentials_and_nothing_else(tmp_path, config):
    files = {".git/HEAD": "", ".git/config": f"{config}\n[user]\n\tname = Tess\n"}
    clean = scan(tmp_path, files).rewritten.get(".git/config", files[".git/config"].encode())
    assert b"HUSH" not in clean
    read = subprocess.run(["git", "config", "-f", "-", "user.name"], input=clean, capture_output=True)
    assert read.stdout == b"Tess\n"


@pytest.mark.parametrize(
    ("target", "hidden", "rewritten"), [("shared", ["shared"], {}), (".git/real", [], {".git/real": b"[a]\n\n"})]
)
def test_a_git_config_that_is_a_link_has_its_target_cleaned_or_hidden(tmp_path, target, hidden, rewritten):
    write(tmp_path, {".git/HEAD": ""})
    (tmp_path / ".git/config").symlink_to(f"../{target}")
    found = scan(tmp_path, {target: "[a]\ntoken = x\n"})
    assert (found.hidden, found.rewritten) == (hidden, rewritten)


def test_nested_git_configs_are_cleaned_and_harmless_ones_left(tmp_path):
    folders = [".git", ".git/modules/m", "vendor/.git", "plain"]
    files = {f"{folder}/{name}": "[a]\ntoken = x\n" for folder in folders for name in ("HEAD", "config")}
    files[".git/config"] = "[a]\nurl = ssh://git@example.invalid/r\nurl = git@example.invalid:r\n"
    assert scan(tmp_path, files).rewritten == dict.fromkeys([".git/modules/m/config", "vendor/.git/config"], b"[a]\n\n")


@pytest.mark.parametrize("with_git", [True, False])
def test_ignored_secrets_of_every_kind_are_hidden(tmp_path, with_git):
    rules = {".gitignore": "".join(f"/{path}\n" for path in SECRET_FILES)}
    repository = checkout(tmp_path, rules) if with_git else None
    assert sorted(scan(tmp_path, rules | SECRET_FILES, repository).named) == sorted(SECRET_FILES)


@pytest.mark.parametrize(
    "name", [".ENV", ".env~", ".env.bak", ".env.swp", "..env.swp", "#.env#", "prod.env", "ID_RSA.old", ".id_rsa.swo"]
)
def test_a_well_known_name_is_hidden_in_any_case_and_as_a_backup(tmp_path, name):
    assert scan(tmp_path, {name: "x"}).hidden == [name]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("deploy-key", PRIVATE_KEY),
        ("tests/account.json", '{"k": "' + PRIVATE_KEY.replace("\n", "\\n") + '"}'),
        ("notes.md", f"use {TOKEN} for now"),
        ("notes.txt", "\xef\xbb\xbfpassword = swordfish\r\n"),
        ("out.txt", f"{TOKEN}\r\n".encode("utf-16").decode("latin-1")),
        ("db.py", 'PASSWORD: str = "hunter2!"'),
        ("db.php", "define('DB_PASSWORD', 'k3Jd-9sL');"),
        ("build.cfg", "DB_PASSWORD ?= k3Jd9sL\n"),
        ("deploy.sh", "export PGPASSWORD=k3Jd9sL\n"),
        ("client.js", f'const apiKey = "{OPAQUE}";'),
        ("connect.rb", 'DB = connect("postgres://app:' + 'k3Jd9sL@db.invalid/app")'),
        ("calls.http", f"Authorization: Bearer {OPAQUE}"),
        ("inventory", "web ansible_password=k3Jd9sL ansible_port=22"),
        ("servers.xml", "<password>k3Jd9sL</password>"),
        ("store", "\xfe\xed\xfe\xed\0\0\0\2"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_content_hides_an_untracked_file_but_not_a_tracked_one(tmp_path, name, text):
    assert scan(tmp_path, {name: text}).hidden == [name]
    assert scan(tmp_path, {}, checkout(tmp_path, {})).named == ()


def test_source_that_only_handles_passwords_stays(tmp_path):
    files = {
        "auth.py": 'password = request.form["password"]\ntoken = next_token()\nconnect(password=password)\n',
        "fields.py": 'PASSWORD = "password_hash"\nKEYS = ["password", "hunter2!"]\ncache_key = "a1b2c3d4e5f6a7b8c9"',
        "pem.go": 'const a = "-----BEGIN RSA ' + 'PRIVATE KEY-----"\nconst b = "-----END RSA PRIVATE KEY-----"',
        "form.ts": 'const labels = { password: "Enter your password", bypass: "route-66" };',
        "url.js": "const url = `postgres://${user}:${password}@${host}`;",
        "kinds.py": 'KINDS = ["sk-ecdsa-sha2-nistp256@openssh.com", "sk-ssh-ed25519-cert-v01@openssh.com"]',
        "secrets.py": "def load(): ...",
        "run.sh": 'PASSWORD="$1"\nDB_PASS=$(cat file)\n',
        "compose.yaml": "POSTGRES_PASSWORD: postgres\nSMTP_PASSWORD: ${SMTP_PASSWORD}\n",
        "de.json": '{"password": "Kennwort"}',
        "tests/test_login.py": 'login(password="hunter2!")',
        "tests/test_mask.py": 'mask("ghp_' + "abcdef123456" * 3 + '")',
        "lib.rs": '#[test]\nfn parses() { parse("ftp://me:' + 'secret1@host.invalid") }',
        "README.md": "password: hunter2!",
        ".env.example": "API_KEY=\nPASSWORD=changeme\n",
        "package.json": '{"name": "x"}',
    }
    assert scan(tmp_path, files).hidden == []


def test_a_template_with_a_real_token_is_hidden(tmp_path):
    assert scan(tmp_path, {".env.example": f"GH={TOKEN}"}).hidden == [".env.example"]


def test_what_builds_need_stays_though_git_ignores_it(tmp_path):
    names = """.python-version .tool-versions .nvmrc .coverage .eslintcache .DS_Store .pnp.cjs package-lock.json uv.lock
        src/_version.py config.h app.log dev.sqlite3 out data/labels.json dist/stats.json x.egg-info/a.json
        .mypy_cache/3.11/a.json .cache/tool/index.json target/.rustc_info.json target/debug/.cargo-lock .next/a.json
        .venv/pyvenv.cfg .venv/lib/a/config.json node_modules/a/.env vendor/a/.npmrc .husky/_/.gitignore"""
    files = dict.fromkeys(names.split(), "{}") | {f"scraped/{n}/page.json": "{}" for n in range(rule.COLLECTION)}
    files |= {"node_modules/a/key.pem": PRIVATE_KEY, ".husky/_/h": "#!/bin/sh\n", "rows.json": "[1]", ".gitignore": "*"}
    files |= {
        "REVISION": "0a1b" * 10,
        "ca.pem": "-----BEGIN CERTIFICATE-----",
        "big.json": "{" + " " * rule.MAX_READ_BYTES,
    }
    assert scan(tmp_path, files).hidden == []


def test_secrets_put_among_build_output_or_in_a_folder_named_like_it_are_hidden(tmp_path):
    repository = checkout(tmp_path, {".gitignore": "*", "build/make.sh": ""})
    files = {".venv/pip.conf": "index-url = https://me:" + "k3Jd9sL@index.invalid", ".next/standalone/.env": ""}
    files |= {"build/ci/signing.yaml": "a: b"}
    assert sorted(scan(tmp_path, files | {".venv/pyvenv.cfg": ""}, repository).named) == sorted(files)


@pytest.mark.parametrize("with_git", [True, False])
def test_the_users_global_ignores_count(tmp_path, home, with_git):
    scan(home, {".config/git/ignore": "mine.yaml\n"})
    repository = checkout(tmp_path, {}) if with_git else None
    assert scan(tmp_path, {"mine.yaml": "a: b", "new.yaml": "a: b"}, repository).named == ("mine.yaml",)


def test_a_nested_checkout_answers_for_its_own_files(tmp_path):
    repository = checkout(tmp_path, {".gitignore": "inner\n"})
    checkout(tmp_path / "inner", {".gitignore": "local.toml\n", ".npmrc": "", "app.toml": "a = 1"})
    files = {"inner/local.toml": "a = 1", "inner/new.toml": "a = 1"}
    assert scan(tmp_path, files, repository).named == ("inner/local.toml",)


def test_in_a_very_large_tree_what_stands_out_is_still_judged(tmp_path):
    files = {f"rows/{n // 100}/row_{n}.json": "{}" for n in range(bulk.ALL_UP_TO + 1)}
    secret = dict.fromkeys(["rows/7/note.txt", "rows/api/token.txt", "tools/a/b/push.py", "todo"], TOKEN)
    secret |= {"rows/9/.env": "", "rows/app/.env": ""}
    assert sorted(scan(tmp_path, files | secret | {".gitignore": "rows"}).named) == sorted(secret)


@pytest.mark.parametrize("with_git", [True, False])
def test_ignored_settings_are_hidden_however_deep_in_a_very_large_tree(tmp_path, with_git):
    secret = {f"app/z/y/x/{path}": text for path, text in SECRET_FILES.items() if path not in ("staging", "jwt")}
    secret |= {f"app/z/y/config/node{n}.yml": "a: b" for n in range(6)}
    rules = {".gitignore": "".join(f"/{path}\n" for path in secret)}
    repository = checkout(tmp_path, rules) if with_git else None
    crowd = ["tsconfig.json", ".eslintrc", "package.json", "index.js", "view.js", "a.md", "b.md", "c.md", "d.md"]
    files = {f"app/p{n}/{name}": "{}" for n in range(600) for name in crowd}
    assert sorted(scan(tmp_path, rules | files | secret, repository).named) == sorted(secret)


def test_what_lies_beside_a_big_data_folder_is_judged(tmp_path):
    files = {f"app/data/row_{n}.json": "{}" for n in range(bulk.ALL_UP_TO + 1)}
    secret = {"app/push.py": TOKEN, "app/ci/notes.md": TOKEN, "app/staging": "A=1"}
    assert sorted(scan(tmp_path, files | secret | {".gitignore": "data\nstaging"}).named) == sorted(secret)


@pytest.mark.parametrize(
    ("tracked", "made"),
    [({}, ["CMakeCache.txt", "CMakeLists.txt"]), ({}, ["pyvenv.cfg", "setup.py"]), ({"app/a.py": ""}, ["pyvenv.cfg"])],
)
def test_a_project_that_was_built_in_place_keeps_its_secrets(tmp_path, tracked, made):
    repository = checkout(tmp_path, tracked | {".gitignore": "*"})
    files = {f"app/{name}": "home = /usr" if name == made[0] else "" for name in made} | {
        "app/ci/id_rsa": "",
        "app/local.yml": "a: b",
    }
    assert scan(tmp_path, files, repository).named == ("app/ci/id_rsa", "app/local.yml")


def test_every_file_of_a_smaller_tree_is_judged():
    untracked = {f"rows/{n}": [f"row_{m}.json" for m in range(100)] for n in range(bulk.ALL_UP_TO // 100)}
    assert len(bulk.to_judge(untracked).always) == bulk.ALL_UP_TO


def test_a_token_is_found_amid_any_content():
    pieces = ["password", "=", ":", '"', "'", "\n", "\r\n", " ", "://", "@", "\0", "\xff", "key", ">", "</", "a1", ","]
    chance = random.Random(1)
    for _ in range(500):
        before, after = ("".join(chance.choices(pieces, k=chance.randrange(400))) for _ in range(2))
        name = chance.choice(["a.py", "a", "a.json", ".a", "a.md", "a.csv", "a.o.txt", "tests/a.js"])
        data = f"x{before} {TOKEN} {after}".encode("latin-1")
        assert (rule.by_name(name) or rule.by_content(name, data, is_ignored=False)) is rule.Verdict.HIDDEN


def test_a_secret_folder_is_hidden_though_it_is_a_checkout(tmp_path):
    checkout(tmp_path / ".ssh", {"config": "Host x"})
    assert scan(tmp_path, {}).hidden == [".ssh"]


def test_a_branch_that_looks_like_a_token_keeps_its_settings(tmp_path):
    name = "sk-1234-fix-the-login"
    config = f'[branch "{name}"]\n\tmerge = refs/heads/{name}\n'
    assert scan(tmp_path, {".git/HEAD": "", ".git/config": config}).rewritten == {}


def test_what_config_needs_of_a_git_directory_goes_in(tmp_path):
    files = {".git/config": "[core]\nhooksPath = .git/own/hooks\n", ".git/own/hooks/pre-commit": "", ".git/own/key": ""}
    assert scan(tmp_path, files | {".git/HEAD": ""}).hidden == [".git/own/key"]


def test_the_operators_patterns_reach_into_git_only_if_they_say_so(tmp_path):
    files = dict.fromkeys([".git/HEAD", ".git/logs/HEAD", ".git/hooks/a", "logs/a"], "")
    assert scan(tmp_path, files, hide=("logs", ".git/hooks")).hidden == [".git/hooks", "logs"]


def test_a_pattern_of_wildcards_hides_each_name(tmp_path):
    assert scan(tmp_path, {"a/x": "", "a/y": "", "b": ""}, hide=("a/*",)).hidden == ["a/x", "a/y"]


def test_two_stars_also_stand_for_no_folder(tmp_path):
    secret = ["a/b/x.csv", "c/d/e.txt", "c/e.txt", "x.csv"]
    files = dict.fromkeys([*secret, "e.txt", "ax.csv"], "")
    assert scan(tmp_path, files, hide=("**/x.csv", "c/**/e.txt")).hidden == secret


def test_the_folder_that_a_hidden_link_names_is_hidden(tmp_path):
    for link, target in {".aws": "a", "customers": "b", ".env": "c"}.items():
        (tmp_path / link).symlink_to(target)
    found = scan(tmp_path, dict.fromkeys(["a/x", "b/x", "c/pyvenv.cfg"], ""), hide=("customers",))
    assert {"a", "b", "c"}.intersection(found.hidden) == {"a", "b"}


CHOSEN = "Maple#" + "Door41"
BASE64 = f"{OPAQUE * 2}+/{OPAQUE}\n" * 3
KEY_BYTES = str(random.Random(1).sample(range(256), 64))
COMMANDS = [
    "curl -u dev:{} https://api.invalid",
    "curl -s https://api.invalid --user 'dev:{}'",
    "mysql -uroot -p{}",
    "mysqldump -h db -p'{}' shop",
    "sshpass -p {} ssh box",
    "docker login -u me -p {} registry.invalid",
    "redis-cli -h cache -a {}",
    "tool --password {} go",
    "keytool -list -storepass {}",
    "openssl rsa -passin pass:{}",
    "CREATE USER app IDENTIFIED BY '{}';",
]


@pytest.mark.parametrize("name", ["go.sh", "howto.md", "history.log"])
@pytest.mark.parametrize("command", COMMANDS)
def test_a_password_on_a_command_line_hides_a_file_but_a_variable_does_not(tmp_path, name, command):
    files = {name: command.format("Lk3j4" + "H5g6Fd"), f"other-{name}": command.format("$DB_PW1")}
    assert scan(tmp_path, files).hidden == [name]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("config.local.mk", "STRIPE_KEY := 8d7f6g5h4" + "j3k2l1Zx\n"),
        ("mine.mk", f"SHOP ?= {OPAQUE}\r\n"),
        ("inc/open.php", f'<?php $link = pg_login("db", "shop", "{CHOSEN}");'),
        ("try.py", f'client = Client("{OPAQUE}")'),
        ("dump.sql", "CREATE TABLE people (name text, password text);\nINSERT INTO people VALUES ('a', 'b');"),
        ("people.jsonl", '["ann", "$2b$12$' + (OPAQUE * 3)[:53] + '"]'),
        ("out.csv", "\xef\xbb\xbfsite,name,login_password\r\na,b,c\r\n"),
        ("data/iam.tsv", "User\tSecret access key\na\tb\n"),
        ("mine.md", "The staging password is on the second line.\nplum\n"),
        ("long.md", "Words.\n" * 400 + f"The password: see below\n\n{CHOSEN}\n"),
        ("pool/users.txt", f'"app" "{OPAQUE}"\n"ro" "x"\n'),
        ("router.txt", f"admin\n{CHOSEN}\n"),
        ("cluster/shared", BASE64 * 20),
        ("words", "plum river candle orbit seven maple\n"),
        ("wifi", "tangerine77\n"),
        ("state.bin", "\x80\x04\x01\xf3"),
        ("data/jwt_key", OPAQUE),
        ("keys.zip", "PK"),
        ("bots.csv", f"name,token\na,{OPAQUE}\n"),
        ("data/jar.json", f'[{{"cookie": "sid", "value": "{OPAQUE}"}}]'),
        ("db.php", '<?php $db_password = "sunshine";'),
        ("mail.py", 'smtp.login("me", "tangerine77")'),
        ("id.json", KEY_BYTES),
        ("target/made/a-keypair.json", KEY_BYTES),
    ],
    ids=lambda value: ascii(value[:16]),
)
def test_an_ignored_file_that_is_not_plainly_harmless_is_hidden(tmp_path, name, text):
    assert scan(tmp_path, {name: text, ".gitignore": f"/{name}"}).hidden == [name]


def test_ignored_files_that_are_plainly_harmless_are_let_in(tmp_path):
    digest = "3f9a1c72be04d5e6" * 2
    files = {
        "pb/a_pb2.py": f'# Generated by the compiler.  DO NOT EDIT!\nD = "{OPAQUE}"',
        "static/app.js": f'var a="{OPAQUE}";' + "a++;" * 200,
        "static/index.html": f'<script src="app.{digest}.js"></script>',
        "src/table.c": f'char *a = "{OPAQUE}";\n' * 400,
        "src/about.ts": f'export const commit = "{digest}";',
        "src/version.h": f'#define V "{digest}"',
        "lib/url.js": "// proto://user:password" + "@host/path",
        "lib/radix.js": 'const digits = "0123456789abcdefA1B2C3";',
        "config.mak": "CFLAGS := -O2 -std=gnu11 -march=x86-64\nprefix = /usr/lib64\n",
        "run.sh": "mkdir -p out1234; docker run -u 1000:1000 -p 8080:80 app; mysql -p shop2024",
        "schema.sql": "CREATE TABLE people (password text);",
        "rows.csv": f"id,seat,passengers\n{digest},a,1\n",
        "counts.json": str(list(range(100, 164))),
        "requirements.txt": "secretstorage==3.3\n",
        "RELEASE": "v1.22.0-rc1\n",
        "todo.md": "Mend the parser.\n",
        "guide.md": "Never commit a password.\n" * 100,
        "a.lo": "# Generated by libtool\npic_object='.libs/a.o'\n",
        ".remake-version-h": "1.7\n",
        "a.gcno": "\0\1",
        "img/key.png": "\0",
        "target/test-classes/keystore.jks": "\xfe\xed\xfe\xed",
    }
    assert scan(tmp_path, files | {".gitignore": "*"}).hidden == []


def test_a_doubtful_literal_is_let_in_among_compiled_code(tmp_path):
    files = {"lib/salt.js": f'const a = "{OPAQUE}";', ".gitignore": "lib"}
    assert scan(tmp_path, files).hidden == ["lib/salt.js"]
    assert scan(tmp_path, {f"lib/{n}/a.js": "a++" for n in range(rule.COLLECTION)}).hidden == []


def test_a_builds_copy_of_a_hidden_file_is_hidden(tmp_path):
    secret = dict.fromkeys(["src/local.yml", "target/classes/a/local.yml"], "a: b")
    assert scan(tmp_path, secret | {"target/b/local.yml": "c: d", ".gitignore": "*"}).hidden == sorted(secret)


@pytest.mark.parametrize(
    ("given", "left"),
    [
        ("sshpass -p HUSH ssh -p 22", "sshpass -p removed ssh -p 22"),
        ("sshpass -pHUSH ssh", "sshpass -premoved ssh"),
        ("sshpass -p 'HUSH; now' ssh", "sshpass -p 'removed' ssh"),
        ('sshpass -p "HUSH now" ssh', 'sshpass -p "removed" ssh'),
        ("sshpass -p HUSH\\x ssh", "sshpass -p removed ssh"),
        ("sshpass -p $MINE ssh -p 22", "sshpass -p $MINE ssh -p 22"),
    ],
)
def test_a_command_in_git_config_loses_its_password(tmp_path, given, left):
    repository = checkout(tmp_path, {})
    subprocess.run(["git", "config", "core.sshCommand", given], cwd=tmp_path, check=True)
    clean = scan(tmp_path, {}, repository).rewritten.get(".git/config", (tmp_path / ".git/config").read_bytes())
    read = subprocess.run(["git", "config", "-f", "-", "core.sshCommand"], input=clean, capture_output=True)
    assert read.stdout.decode() == f"{left}\n"


@pytest.mark.parametrize("pattern", ["{top}/a/x", "~/p[1]/a/x", "~/*/a/x", "~/**/a/x", "~/link/a/x", "/a/x"])
def test_a_pattern_may_be_a_path_of_this_machine(home, pattern):
    top = home / "p[1]"
    (home / "link").symlink_to(top)
    files, pattern = dict.fromkeys(["a/x", "b/x", "x"], ""), pattern.format(top=top)
    assert scan(top, files, hide=(pattern,)).hidden == ["a/x"]
    assert scan(top, files, hide=("x",), show=(pattern,)).hidden == ["b/x", "x"]


def test_a_path_outside_the_tree_or_from_its_top_shows_nothing_else(tmp_path):
    assert scan(tmp_path, {".env": ""}, show=(str(tmp_path.parent), f"{tmp_path}x/.env", "~/.env")).hidden == [".env"]
    assert scan(tmp_path, {f"{str(tmp_path)[1:]}/a": ""}, show=(str(tmp_path),)).hidden == [".env"]


def test_a_folder_of_the_home_directory_hides_a_tree_within_it(home):
    assert scan(home / "a/b", {"x": "", "y/z": ""}, hide=("~/a",)).hidden == ["x", "y"]


def test_a_link_hides_a_tracked_file_only_if_it_is_named(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/index.md").symlink_to("../README")
    repository = checkout(tmp_path, {"README": ""})
    assert scan(tmp_path, {}, repository, hide=("docs/*",)).named == ("docs/index.md",)
    assert scan(tmp_path, {}, repository, hide=("docs/index.md",)).named == ("README", "docs/index.md")


def test_the_search_of_all_names_at_once_agrees_with_a_plain_one():
    chance = random.Random(1)
    clues = ["/.", "ab", "aa", "b.", "a"]
    for _ in range(300):
        made = ("".join(chance.choices("aAb.İ", k=chance.randint(1, 4))) for _ in range(99))
        listing = {f"d{n}": sorted({next(made) for _ in range(chance.randrange(5))}) for n in range(5)}
        some = chance.sample(clues, 2)
        plain = [f"{d}/{name}" for d in listing for name in listing[d] if any(c in f"/{name}".lower() for c in some)]
        assert paths.containing(listing, some) == plain


def test_the_callers_home_directory_is_the_one_that_counts(tmp_path):
    write(tmp_path, {".gitconfig": "[http]\ncookieFile = ~/p/jar", ".config/git/ignore": "mine.yaml"})
    write(tmp_path / "p", {"jar": "", "mine.yaml": "a: b", "private": "", "other": ""})
    environ = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    areas = [area(tmp_path / "p")]
    scans = scan_areas(*areas, environ=environ, hide=("~/p/private", "~/p/other"), show=("~/p/other",))
    assert scans[0].hidden == ["jar", "mine.yaml", "private"]
    assert not scanning.matches_nothing("~/p/private", areas, scans, environ)
    assert scanning.matches_nothing("~/p/absent", areas, scans, environ)


def test_an_area_that_starts_empty_has_nothing_to_scan():
    areas = [Area("/workspace", "workspace", None)]
    assert scan_areas(*areas) == [scanning.Scan([], {}, [], {})]
    assert scanning.matches_nothing("*", areas, scan_areas(*areas), {})


@pytest.mark.parametrize("role", ["workspace", "mount"])
def test_cloches_own_folders_are_hidden_though_they_are_shown(tmp_path, role):
    write(tmp_path, {"p/state/a": "", "elsewhere/a": ""})
    own = [str(tmp_path / name) for name in ("p/state", "p/absent", "elsewhere")]
    [found] = scan_areas(area(tmp_path / "p", role), own=own, show=("state",))
    assert found.named == ("state",)


def test_a_git_area_is_trimmed_and_cleaned_but_no_pattern_applies_to_it(tmp_path):
    write(tmp_path, {"HEAD": "", "config": "[a]\ntoken = x\n", "logs/HEAD": "", "stray": ""})
    found, absent = scan_areas(area(tmp_path, "git"), area(tmp_path / "absent", "git"), hide=("logs",))
    assert (found.hidden, found.named, found.rewritten) == (["stray"], (), {"config": b"[a]\n\n"})
    assert absent.hidden == []


@pytest.mark.parametrize(
    ("beside", "tool", "is_installed"),
    [
        *[(name, "sdk/bin/tool", True) for name in ("lib", "libexec", "pkg")],
        ("share", "sdk/bin/tool", False),
        ("lib", "other/tool", False),
        ("lib .git", "sdk/bin/tool", False),
    ],
)
def test_only_a_granted_tools_installation_keeps_its_keys(tmp_path, beside, tool, is_installed):
    write(tmp_path / "sdk", {f"{name}/a": "" for name in beside.split()} | {"a/b.pem": PRIVATE_KEY})
    [found] = scan_areas(area(tmp_path / "sdk", "mount"), tools=[str(tmp_path / tool)])
    assert found.named == (() if is_installed else ("a/b.pem",))


def test_a_mount_follows_the_checkout_around_it_unless_that_is_the_home_directory(tmp_path, home):
    for top in (tmp_path, home):
        checkout(top, {"part/.npmrc": ""})
    scans = scan_areas(area(tmp_path / "part", "mount"), area(home / "part", "mount"))
    assert [found.hidden for found in scans] == [[], [".npmrc"]]


def test_the_index_spares_the_tracked_files_that_are_hidden(tmp_path):
    top = tmp_path / "p"
    repository = checkout(top, {"a/x": "", "b": "", "c": ""})
    write(tmp_path, {"other/f": "", "p/.git/stray": "", "p/d": ""})
    areas = [Area("/empty", "results", None), area(tmp_path / "other"), area(top, repository=repository)]
    _, other, found = scan_areas(*areas, hide=("a", "b", "d"))
    assert found.tracked == (("a", repository, ["a/x"]), ("b", repository, ["b"]))
    assert (found.checkouts, other.rewritten) == ([""], {})
    (top / ".git/index").write_bytes(found.rewritten[".git/index"])
    assert subprocess.check_output(["git", "ls-files", "-v"], cwd=top) == b"S a/x\nS b\nH c\n"
    assert scan_areas(*areas, hide=("b", ".git/index"))[2].rewritten == {}


def test_a_tracked_file_with_a_merge_conflict_cannot_be_hidden(tmp_path):
    repository = checkout(tmp_path, {"a": ""})
    conflict = f"0 {'0' * 40}\ta\n100644 {'1' * 40} 2\ta\n"
    subprocess.run(["git", "update-index", "--index-info"], input=conflict.encode(), cwd=tmp_path, check=True)
    with pytest.raises(ClocheError, match=r"^Cannot hide the tracked file a .*resolve that first"):
        scan_areas(area(tmp_path, repository=repository), hide=("a",))


def test_config_that_is_hidden_or_shown_is_not_rewritten(tmp_path):
    secret = "[a]\ntoken = x\n"
    files = {".git/HEAD": "", ".git/config": f"{secret}[include]\npath = ../more\n", "more": secret}
    found = scan(tmp_path, files)
    assert (found.hidden, list(found.rewritten)) == (["more"], [".git/config"])
    shown = scan(tmp_path, {}, show=(".git", "more"))
    assert (shown.hidden, shown.rewritten) == ([], {})


def test_which_links_take_their_targets_with_them(tmp_path):
    top = tmp_path / "p"
    write(top, dict.fromkeys(["a", "b", "c", "d/x", "e", "f", "g/x", "id_rsa", "node_modules/x", "../outside"], ""))
    links = {"1.env": "../outside", "2.env": "a", "3.env": "b", "4.env": "d", "5.env": "id_rsa", "6.env": "e"}
    links |= {"plain": "c", "node_modules/.env": "../f", ".SSH": "g", "7.env": "absent"}
    for link, target in links.items():
        (top / link).symlink_to(target)
    found = scan(top, {}, show=("3.env",), hide=("e",))
    assert [path for path in found.hidden if path not in links] == ["a", "e", "g", "id_rsa"]
    assert found.linked == (("a", "2.env"), ("g", ".SSH"))


def test_only_likely_places_in_generated_folders_are_judged(tmp_path):
    secret = ["out/a.txt", "out/b/key.json", "out/b/secret.json", "out/b/credential.json", "out/b/a.key"]
    passed_over = ["out/a.JS", "out/b/a.json", "out/b/key.js", "out/b/c/key.json", "out/b/.env.example"]
    passed_over += [f"out/{folder}/key.json" for folder in ("Tests", "classes", "resources", "vendor")]
    passed_over += ["out/vendor/a.txt", "out/vendor/a/.env", "node_modules/out/.env", "bin/a/b.txt"]
    harmless = {"out/a.yml": "a: b", "obj/a": ""}
    assert scan(tmp_path, dict.fromkeys([*secret, *passed_over], TOKEN) | harmless).hidden == sorted(secret)


def test_the_top_of_a_generated_folder_is_not_judged_if_it_holds_bulk(tmp_path, monkeypatch):
    monkeypatch.setattr(bulk, "BULK_FROM", 2)
    assert scan(tmp_path, dict.fromkeys(["out/a", "dist/a", "dist/b"], TOKEN)).hidden == ["out/a"]


@pytest.mark.parametrize(("top", "hidden"), [("build", ["a/id_rsa"]), (".ssh", ["a/id_rsa"]), ("node_modules", [])])
def test_of_the_trees_own_name_only_that_of_packages_counts(tmp_path, top, hidden):
    assert scan(tmp_path / top, {"a/id_rsa": "", "a/b": ""}).hidden == hidden


def test_a_checkout_is_judged_whatever_it_is_called(tmp_path):
    files = {"node_modules/.git": f"gitdir: {TOKEN}", "node_modules/a/id_rsa": ""}
    assert scan(tmp_path, files).hidden == ["node_modules/a/id_rsa"]


def test_a_large_file_is_not_read(tmp_path):
    large = TOKEN.ljust(rule.MAX_READ_BYTES + 1)
    files = {"a.txt": large, "id_rsa": large, "out/a/id_rsa": large, "id_dsa": "", "out/a/id_dsa": ""}
    assert scan(tmp_path, files).hidden == ["id_dsa", "id_rsa"]


def test_what_is_tracked_in_one_folder_says_nothing_of_another(tmp_path):
    repository = checkout(tmp_path, {".npmrc": ""})
    assert scan(tmp_path, {"a/.npmrc": "", "out/a/b.txt": TOKEN}, repository).named == ("a/.npmrc",)


def test_a_secret_link_is_found_after_an_ordinary_one(tmp_path):
    write(tmp_path, {"a/values": ""})
    (tmp_path / "ordinary").symlink_to("a")
    (tmp_path / "a/.env").symlink_to("values")
    assert scan(tmp_path, {}).hidden == ["a/.env", "a/values"]


def test_a_collection_may_be_spread_below_an_ignored_folder(tmp_path):
    files = {f"LINUX/{number}/page.json": "{}" for number in range(rule.COLLECTION)}
    assert scan(tmp_path, files | {".gitignore": "LINUX/"}).hidden == []
