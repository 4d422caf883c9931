import random
import subprocess
import sys
import time
from pathlib import Path

import pytest

from cloche_policy.retry import judge_step
from cloche_recipe.commands.judgement import MAX_CHARACTERS, judge_script
from cloche_recipe.shell.placeholders import compile_script
from cloche_runner.steps.words import shell_words


def labelled(name: str) -> tuple[list[str], list[str]]:
    text = Path(__file__).with_name(name).read_text().partition("\n[safe]\n")[2]
    safe, unsafe = (part.strip().replace("\n| ", "\0").split("\n") for part in text.split("\n[unsafe]\n"))
    return [each.replace("\0", "\n") for each in safe], [each.replace("\0", "\n") for each in unsafe]


SAFE, UNSAFE = labelled("network_commands.txt")
# Places where bash runs the command that stands for the @.
PLACES = [
    *("@", "(@)", "{ @; }", "! @", "true && @", "false || @", "true | @", "x=$(@)", 'echo "a $(@) b"', "echo `@`"),
    *("cat <(@)", "echo > >(@)", "if @; then :; fi", "while @; do :; done", "for x in $(@); do :; done"),
    *("case a in a) @ ;; esac", "case a in $(@)) ;; esac", "f() { @; }; f", "trap '@' EXIT", "bash -c '@'"),
    *("timeout 5 @", "env A=1 @", "command @", "exec @", "time @", "time { @; }", "nice -n 1 @", "xargs @", "coproc @"),
    *("echo ${x:-$(@)}", "echo ${x:-`@`}", "echo ${x#$(@)}", "echo ${x/a/`@`}", "echo \"${x:-'$(@)'}\""),
    *("echo $((1 + $(@)))", "echo $((@) )", "((@) )", "[[ $(@) ]]", "[[ a =~ `@` ]]", "[[ a == *$(@)* ]]", "[ `@` ]"),
    *("a=(1 $(@))", "a[$(@)]=1", "export A=$(@)", "A=$(@) true", "cat <<<$(@)", 'echo > "$(@)"', "echo `echo \\`@\\``"),
    *("cat <<E\n$(@)\nE", "cat <<E\n`@`\nE", "cat <<-E\n\t$(@)\n\tE", "cat <<E\n  $(@)\nE", "cat <<E && @\nx\nE"),
    *("cat <<E\n E\necho '\nE\n@\n# '", "cat <<E\nEx '\nE\n@\n# '", "cat <<E\n$x `@`\nE", "cat <<E | @\nx\nE"),
    *("echo\n\\@", "echo a\\\n#; @", 'echo ""#; @', "echo \\ #; @", "# a \\\n@", "echo 'a\\'; @ #'", "[ a\n@ ]"),
    *("x='a[$(@)]'; echo $((x))", "x='$(@)'; echo ${x@P}", "declare -a x='($(@))'", "echo $'a\\\\'; @ #'"),
    *("find . -exec @ \\;", "awk 'BEGIN { system(\"@\") }'", "sed '1e @'", "echo | cat\n@", "[ a || @ ]"),
    *('echo "$ $(@)"', "echo \"${x:-'$(@)'$}\"", "x='a[($(@))]'; echo $((x))", "echo $(x=$\n@)", "a['$(@)']=1"),
    *("echo $`echo \\`@\\``", "echo $(('$(@)'))", "case a in a)((@) ) ;; esac"),
]  # fmt: skip
EFFECTS = ["git push", "curl -d x https://example.com", "./deploy", "gh issue create", "tee -a log"]


# A failed attempt at one of these changes what the next one does, or leaves something that a clean one would not.
CHANGED_BY_A_FAILURE = [
    "curl -f https://a.test -o d/a && rm -rf d && curl -f https://a.test",
    "set -e; cp app.json app.json.bak; curl -fsSO https://a.test/app.json; curl -fsS https://a.test/ok",
    "old=$(git rev-parse HEAD) && git pull --ff-only && curl -fsS https://a.test && git log $old..HEAD > f",
    "git clone up r && curl -fsS https://a.test",
    "curl -f https://a.test -o a; git clone up r && cat a",
    "git clone --recurse-submodules up r",
    'for r in a b; do git clone "https://a.test/$r"; done',
    "git pull --ff-only && curl -f https://a.test",
    "git fetch 2>&1 | grep new; curl -f https://a.test",
    "git fetch 2> log && curl -f https://a.test",
    'old=$(git rev-parse origin/main); git fetch; curl -f https://a.test; git log "$old"..origin/main',
    "cat .git/FETCH_HEAD; git fetch",
    "git status --short > before; curl -f https://a.test -o a",
    "git diff; curl -f https://a.test -o a",
    "cat ./conf/a; cd conf; curl -f https://a.test -o a",
    'cat "$PWD/a"; curl -f https://a.test -o a',
    'cat "$FILE"; curl -f https://a.test -o a',
    "cat a; curl -f https://a.test -o {{out}}",
    'f=a; cat "$f"; curl -f https://a.test > a',
    "cat VERSION; curl -f https://a.test | tar xz",
    "ls out; curl -f https://a.test -o out/a",
    "[ -d out ] || { mkdir -p out; curl -f https://a.test | tar xz -C out; }",
    "test -e a || curl -fO https://a.test/a",
    "wc -l ./*.csv; curl -fO https://a.test/a.csv",
    "curl -fO https://a.test/a.json; jq -s . *.json > all.json; curl -f https://a.test",
    'for f in *.txt; do echo "$f"; done; curl -fO https://a.test/a.txt',
    "curl -f https://a.test -o new; diff old new; mv new old; curl -f https://a.test",
    "curl -f https://a.test -b jar -D jar",
    'while read -r u; do curl -f "$u" -o list; done < list',
    'for n in a b; do curl -f https://a.test -o "$n"; cat b; done',
    'f=a; for n in 1 2; do cat "$f"; f=b; done; curl -f https://a.test -o b',
    "(cd d; echo > f); cat f; curl -f https://a.test -o f",
    "echo > f; cd d; cat f; curl -f https://a.test -o f",
    '[ -n "$X" ] && echo > f; cat f; curl -f https://a.test -o f',
    "rm old; curl -f https://a.test",
    "cp -r a b; curl -f https://a.test",
    't=$(mktemp -d); curl -f https://a.test | tar xz -C "$t"; mv "$t/p" p; curl -f https://a.test',
    "tar xf a.tgz && rm -f a.tgz && curl -f https://a.test",
    "curl -fO https://a.test/a.zip && unzip a.zip && curl -f https://a.test",
    "curl -fO https://a.test/a.gz && gunzip a.gz && curl -f https://a.test",
    "sha256sum -c sums; curl -fO https://a.test/a",
    "pip freeze > before; pip install x",
    "which black || pip install black",
    "curl -f https://a.test || { touch failed; exit 1; }",
    "if ! curl -f https://a.test; then echo down > state; exit 1; fi",
    "if curl -f https://a.test; then :; else mkdir -p errors; exit 1; fi",
    "curl -f https://a.test && exit 0; touch failed; exit 1",
    'v=$(curl -f https://a.test); [ -z "$v" ] && touch failed; curl -f https://a.test',
    "trap 'touch failed' ERR; curl -f https://a.test",
    "trap 'rm -f input' EXIT; curl -f https://a.test",
    "curl -f https://a.test | tar xz; cd pkg; curl -fO https://a.test/a",
    'curl -f https://a.test > "$(date +%s).json"',
    "curl -f https://a.test > out.$$",
    'n=$RANDOM; curl -f https://a.test > "$n"',
    'v=$(curl -f https://a.test); curl -f "https://a.test/$v" > "tool-$v"',
    't=$(mktemp -p .); curl -f https://a.test -o "$t"',
    "chmod 444 a; curl -f https://a.test",
    "gh release download v1",
    'gh api graphql -f query="$Q"',
    "gh api graphql -f query='query A { a } mutation B { b }'",
    "gh api graphql -F query=@q.graphql",
    "chmod +x a; curl -f https://a.test -o a; curl -f https://a.test",
    "mkdir d && curl -f https://a.test",
    "sudo curl -d x https://a.test",
    "sudo PATH=. curl -f https://a.test",
    "sudo -i curl -f https://a.test",
    "kubectl delete pod list",
    "kubectl get pods -o json >> log",
    "kubectl exec web -- ls",
    "helm show values ./chart; curl -f https://a.test -o chart/values.yaml",
    "glab issue create list",
    "cat a; aws s3api get-object --bucket b --key k a",
    "aws lambda get-thing out",
    "aws sqs receive-message --queue-url u",
    "aws s3 cp s3://a/x s3://b/x",
    'aws s3 cp s3://a/x "$TO"',
    'aws s3 cp s3://a/x "out/$(date +%s)"',
    "cp a a.bak; gsutil cp gs://b/a .",
    "gsutil cp -r gs://b/d d",
    "scp -r h:d d",
    "scp h:a g:a",
    "rsync -a d/ h:d/",
    "rsync -a --remove-source-files h:d/ d/",
    "rclone sync r:a r:b",
    "ssh h 'cat a; rm a'",
    "ssh h 'cat a > b'",
    "ssh -o ProxyCommand=x h ls",
    "curl -f -d a=1 https://a.test",
    "curl -fG -d @a https://a.test",
    "http https://a.test a=1",
    "printf 'POST /' | openssl s_client -connect a.test:443",
    "{ cat request; echo; } | openssl s_client -connect a.test:443",
    "printf 'POST /' \\; echo | openssl s_client -connect a.test:443",
    "echo | openssl s_client -connect a.test:443 < request",
    "nc a.test 80",
    "psql -c 'select 1; drop table t'",
    "psql -c 'select * into u from t'",
    "psql -c \"select nextval('s')\"",
    "redis-cli incr n",
    "git fetch; git reset --hard HEAD~1",
    "git fetch; git checkout {{ref}}",
    "git fetch; git checkout -b new origin/main",
    "git fetch origin pull/1/head:pr && git checkout pr && curl -f https://a.test",
    "git fetch; git reset --hard origin/main; git checkout other",
    "git fetch && git log HEAD..origin/main > new && git merge --ff-only origin/main",
    "git fetch && git merge origin/main",
    "docker tag app:latest app:old && docker pull app:latest",
    "apt-cache policy jq > before; apt-get update",
    "apt-get install -y ./local.deb",
    "helm pull a/b --untar",
    "gh run download 1 -D out",
    "npm pack",
    "go install ./cmd/tool",
    "curl -f https://a.test | gpg --dearmor -o key.gpg",
    "curl -f https://a.test | yq -s .name",
    "curl -f https://a.test; find . -name a -delete",
    "grep -e x a; curl -f https://a.test -o a",
    "grep -r x; curl -f https://a.test -o a",
    "aws sts get-session-token",
    "aws s3 rm s3://a/ls",
    "gcloud run deploy list",
    "az group delete --name list",
    "git fetch --unshallow && curl -f https://a.test",
]
UNCHANGED_BY_A_FAILURE = [
    "mkdir -p d && curl -f https://a.test -o d/a && tar xf d/a && rm -rf d",
    "curl -fO https://a.test/a.tgz && tar xzf a.tgz && rm a.tgz",
    "curl -fO https://a.test/a.zip && unzip a.zip",
    "curl -fO https://a.test/a.gz && gunzip -f a.gz && curl -f https://a.test",
    "curl -fO https://a.test/a.tgz && curl -fO https://a.test/sums && sha256sum -c sums && tar xzf a.tgz",
    "curl -f https://a.test -o a && jq .name a > b && curl -f https://a.test",
    "mkdir -p out && curl -f https://a.test -o out/a && curl -f https://a.test -o out/b && ls out",
    "mkdir -p out && cd out && curl -f https://a.test | tar xz",
    "git fetch && git log --oneline HEAD..origin/main > f && curl -f https://a.test",
    "git fetch && git log origin/main | head -5 > f",
    "git fetch && git diff --stat HEAD...origin/main | tee f",
    'git fetch origin "$(git rev-parse --abbrev-ref HEAD)"',
    "git clone up r && git -C r log -1",
    "rm -rf r && git clone up r && curl -f https://a.test",
    "rm -f out/*.json; curl -f https://a.test -o out/a.json",
    'curl -f -H "Authorization: $(cat token)" https://a.test -o a',
    "cp defaults.json app.json && curl -f https://a.test -o extra.json",
    ': > all; for p in 1 2; do curl -f "https://a.test/$p" >> all; done',
    'for n in a b; do curl -f "https://a.test/$n" -o "$n.json"; jq . "$n.json" > "$n.txt"; done',
    "for i in 1 2 3; do curl -f https://a.test -o a && break; sleep 1; done",
    "curl -f https://a.test/a -o f || curl -f https://a.test/b -o f",
    "curl -f https://a.test -o f || { rm -f f; exit 1; }",
    "if curl -f https://a.test -o t; then mv t f; fi",
    'if [ -n "$X" ]; then curl -f https://a.test -o a; fi',
    't=$(mktemp -d); trap \'rm -rf "$t"\' EXIT; cd "$t"; curl -fO https://a.test/a',
    'B=https://a.test; curl -f $B/a -o a; curl -f "$B/b?x=1" -o b',
    "curl -f https://a.test/a?x=1 -o a",
    'f=$(basename "$URL"); curl -f "$URL" -o "$f"',
    "command -v jq >/dev/null || exit 1; curl -f https://a.test | jq . > a",
    "rm -rf d && mkdir d && curl -f https://a.test -o d/a",
    "curl -f https://a.test | tar xz && chmod +x tool",
    "curl -f https://a.test | sudo tee /opt/a",
    "kubectl -n web get pods -o json > pods.json",
    "aws ec2 describe-instances --region eu-west-1 | jq .",
    "gcloud compute instances list --format=json",
    "az group show --name web",
    "pip download -r requirements.txt -d wheels && ls wheels",
    "pip install -q x && pip freeze > installed.txt",
    "gh api graphql -f query='query($o: String!) { user(login: $o) { id } }' -F o=me",
    "for p in 1 2; do curl -f https://a.test/page/$p -o p$p.json; done",
    "echo | openssl s_client -connect a.test:443 2>/dev/null | openssl x509 -noout -enddate",
    "openssl s_client -connect a.test:443 </dev/null | openssl x509 -noout -dates > dates",
    "curl -f https://a.test | gpg --dearmor --yes -o key.gpg",
    "curl -fG https://a.test --data-urlencode q={{query}}",
    "rm -rf out && gh run download 1 -D out && find out -type f",
    "curl -fO https://a.test/a.zip && rm -rf d && unzip a.zip -d d && curl -f https://a.test",
    "git fetch origin main && git reset --hard origin/main",
    "aws s3 cp s3://b/a.tgz . && tar xf a.tgz",
    "kubectl -n web rollout status deploy/a --timeout=60s",
    "psql -At -c 'SELECT count(*) FROM t'",
    "terraform init -input=false",
]


@pytest.mark.parametrize("script", CHANGED_BY_A_FAILURE)
def test_a_script_that_a_failed_attempt_could_change_runs_once(script: str) -> None:
    assert not judge_script(script).idempotent


@pytest.mark.parametrize("script", UNCHANGED_BY_A_FAILURE)
def test_ordinary_work_with_files_is_repeated(script: str) -> None:
    assert judge_script(script).idempotent, judge_script(script).reason


def test_a_value_that_was_split_into_words_is_read_as_those_words() -> None:
    assert judge_script(f"curl -f {shell_words('-s https://a.test/?a=1&b=2')}").idempotent
    assert not judge_script(f"curl -f {shell_words('--request=POST https://a.test')}").idempotent


def test_the_table_is_large_and_uses_the_network() -> None:
    assert len({*SAFE, *UNSAFE}) == len(SAFE + UNSAFE) >= 200
    unnoticed = {script for script in SAFE + UNSAFE if not judge_script(script).uses_network}
    assert unnoticed <= {"pip list --outdated"}  # the table goes by command, not by flag


def test_no_unsafe_command_is_idempotent() -> None:
    _, more = labelled("more_commands.txt")
    assert [script for script in UNSAFE + more if judge_script(script).idempotent] == []


@pytest.mark.parametrize("name", ["network_commands.txt", "more_commands.txt"])
def test_most_safe_commands_are_recognised(name: str) -> None:
    safe, _ = labelled(name)
    missed = {script: judge_script(script).reason for script in safe if not judge_script(script).idempotent}
    assert len(missed) <= len(safe) / 10, missed


def test_the_figure_in_the_manual() -> None:
    def repeated(scripts: list[str]) -> int:
        return sum(judge_step(judge_script(script), None, 3).again for script in scripts)

    safe, unsafe = labelled("held_out_commands.txt")
    assert repeated(unsafe) == 0
    row = f"| 0 of {len(unsafe)} | {repeated(safe)} of {len(safe)} ({repeated(safe) / len(safe):.0%}) |"
    assert row in (Path(__file__).parents[2] / "docs/retries.md").read_text()


def test_the_compiled_form_reads_alike() -> None:
    for script in SAFE + UNSAFE:
        assert judge_script(compile_script(script)["text"]) == judge_script(script)


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("git push", "`git push` writes to the remote"),
        ("curl a; ./script", "`./script` is not a known command"),
        ("curl a >> log", "it appends to a file"),
        ("curl -fsST x a", "`curl` with `-T` is not known to be safe"),
        ("curl -fsSd x=1 a", "`curl` with data sends a POST"),
        ("curl $FLAGS a", "`curl` has a word that could expand to options"),
        ("curl a &", "it starts a background job"),
        ("curl 'a", "it does not parse"),
        ("later; later() { :; }", "`later` is not a known command"),
        ('curl "a?since=$(cat cursor)" -o cursor', "`cursor` is written after a read of `cursor`"),
        ("[ -f a ] || curl b -o a", "`a` is written after a read of `a`"),
        ("sed 's/[/]/p/e;/p'", "`sed` has a program that may write or run something"),
        ("curl -f {{url}} | jq .", "every command only reads"),
        ("curl -f {{url}} -o file", "every command is safe to repeat"),
    ],
)
def test_reasons(script: str, reason: str) -> None:
    assert judge_script(script).reason == reason


def test_what_a_script_needs() -> None:
    reading = judge_script(
        'f() { jq .; }; B=https://a.example; curl -o x "$B/p" | f; timeout 5 git push up; gh pr list; pip download y'
    )
    assert reading.programs == ("jq", "curl", "timeout", "git", "gh", "pip")
    assert (reading.urls, reading.remotes) == (("https://a.example/p",), ("up",))
    assert (reading.services, reading.credentials) == (("github", "pypi"), ("remote", "github"))


def test_a_command_behind_a_wrapper_counts() -> None:
    reading = judge_script("env A=1 ./x; sudo -u git git pull; xargs -n 1 tool; eval curl https://a.test")
    assert reading.programs == ("env", "./x", "sudo", "git", "xargs", "tool", "curl")
    assert (reading.remotes, reading.urls) == (("origin",), ("https://a.test",))


def test_a_command_given_to_a_function_counts() -> None:
    assert judge_script('retry() { "$@" || "$@"; }; retry git push').remotes == ("origin",)


def test_an_unsafe_command_is_found_in_every_place() -> None:
    scripts = [
        place.replace("@P", "\0").replace("@", effect).replace("\0", "@P") for place in PLACES for effect in EFFECTS
    ]
    assert [script for script in scripts if judge_script(script).idempotent] == []


def test_adding_an_unsafe_command_anywhere_is_never_idempotent() -> None:
    chance = random.Random(1)
    nestable = [place for place in PLACES if not set(place) & set("'`#\\\n") and not place[:1].isalpha()]
    for _ in range(1500):
        unsafe = chance.choice(EFFECTS)
        for place in [*chance.choices(nestable, k=chance.randrange(3)), chance.choice(["@", "x=$(@)", "f() { @; }"])]:
            unsafe = place.replace("@", unsafe)
        lines = chance.sample(SAFE, chance.randrange(4))
        lines.insert(chance.randint(0, len(lines)), chance.choice([unsafe, chance.choice(UNSAFE)]))
        assert not judge_script("\n".join(lines)).idempotent, lines


def test_damaged_text_never_raises() -> None:
    chance = random.Random(2)
    for _ in range(3000):
        text = list(chance.choice(SAFE + UNSAFE + PLACES))
        for _ in range(chance.randint(1, 5)):
            start = chance.randrange(len(text) + 1)
            text[start : start + chance.randrange(3)] = chance.choice([*"\"'`$(){}[]<>|&;\\\n#=- \0é\ud800", "{{x}}"])
        assert judge_script("".join(text)).reason


@pytest.mark.parametrize("size", [MAX_CHARACTERS - 100, 1_000_000])
@pytest.mark.parametrize(
    "piece",
    [
        "$(",
        '"$(',
        "(",
        "${a:-",
        "a|",
        "a&&",
        "env ",
        "cat <<E\n",
        "<<E ",
        "`",
        "[ ",
        "{{a}}",
        "a=(",
        "{",
        ")",
        "[ $(",
        "for a in b c; do ",
    ],
)
def test_hostile_text_takes_bounded_time(piece: str, size: int) -> None:
    start = time.process_time()
    assert not judge_script("git push; " + piece * (size // len(piece))).idempotent
    assert time.process_time() - start < 3


def test_the_parser_is_imported_only_when_needed() -> None:
    code = "import sys, cloche_recipe.commands.judgement; assert 'tree_sitter' not in sys.modules; cloche_recipe.commands.judgement.judge_script('gh api user'); assert 'graphql' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
