"""Tells what a file's or a folder's name says about it. Letter case never matters."""

import re
from enum import Enum, auto
from functools import lru_cache


def name_set(words: str) -> frozenset[str]:
    """Makes a set of the names in a text, which is easier to read than as many strings."""
    return frozenset(words.split())


class Kind(Enum):
    """Says what type of file a name stands for."""

    SOURCE = auto()
    PROSE = auto()
    DATA = auto()
    BINARY = auto()  # media, archives and compiled code, which are never read
    SETTINGS = auto()
    KEYSTORE = auto()
    OTHER = auto()


_SUFFIXES = {
    Kind.SOURCE: """py pyi pyx pxd js mjs cjs jsx ts mts cts tsx vue svelte astro rb rake erb gemspec php go rs java kt
        kts scala sbt groovy gradle clj cljs cs fs vb c h cc cpp cxx hpp hh inc m mm swift dart ex exs erl hrl hs ml
        mli lua pl pm r jl zig nim el vim sh bash zsh fish bats ps1 psm1 bat cmd sql graphql proto tf nix cmake mk bzl
        html htm css scss sass less j2 jinja twig hbs ipynb s asm f90 sol feature patch diff map d m4 in ac am
        mak def y l ll pxi hxx tcc rbs coffee""",
    Kind.PROSE: "md mdx markdown rst adoc tex org po pot",
    Kind.DATA: """csv tsv jsonl ndjson geojson log lock sum snap sqlite sqlite3 db dat out pid tsbuildinfo lcov crt pub
        duckdb db-wal db-shm sqlite-wal sqlite-shm pc aux trs prof profraw""",
    Kind.BINARY: """png jpg jpeg gif webp ico svg bmp tif tiff pdf mp3 mp4 wav ogg mov webm ttf otf woff woff2 zip gz
        tgz bz2 xz zst tar jar war whl o a so dylib dll exe class pyc pyo rlib rmeta wasm node mo parquet arrow npy npz
        h5 pt onnx safetensors avif eot br 7z xlsx docx gem egg deb rpm apk nupkg obj lib pdb pyd gch pch ko gcno gcda
        beam hi elc luac gmo qm dvi feather avro tflite ckpt pth joblib""",
    Kind.SETTINGS: """json jsonc json5 yaml yml toml ini cfg conf cnf config properties props env vars tfvars hcl plist
        xcconfig settings prefs rc neon edn secret secrets credentials ovpn rdp publishsettings pubxml user har""",
    Kind.KEYSTORE: """jks jceks bks keystore keychain keychain-db keytab key p8 pk8 pkcs8 pkcs12 pvk snk lic
        mobileprovision""",
}
_KINDS = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
SETTINGS_SUFFIXES = (*_SUFFIXES[Kind.SETTINGS].split(), *_SUFFIXES[Kind.KEYSTORE].split())
_SOURCE_NAMES = name_set(
    "makefile gnumakefile dockerfile containerfile rakefile gemfile justfile jenkinsfile configure"
)
_SCRIPT_ENDS = (".sh", ".bash", ".zsh", ".fish", ".ps1", ".bat", ".cmd", ".mk", ".mak")

SECRET_FOLDERS = name_set(".ssh .aws .gnupg .kube .password-store .env")
_SECRET_NAMES = name_set(
    """.env .envrc .netrc _netrc .npmrc .pypirc .pgpass .my.cnf .git-credentials .htpasswd .dockercfg .s3cfg .boto
    .vault-token .dev.vars .secrets .credentials.json credentials.json credentials.toml credentials.tfrc.json
    secrets.json secrets.yaml secrets.yml secrets.toml master.key kubeconfig
    id_rsa id_dsa id_ecdsa id_ecdsa_sk id_ed25519 id_ed25519_sk"""
)
_SECRET_STARTS = (".env.", ".env-", ".env_", ".envrc.", ".dev.vars.")
_SECRET_ENDS = (".env", ".tfstate", ".p12", ".pfx", ".ppk", ".kdbx", ".kubeconfig")
# Each well-known name has one of these in it, and so have most names that hint at a secret.
CLUES = name_set(
    "/. env netrc cred secret key kube id_ .tf .p12 .pfx .ppk .kdbx .pem .jks pass token auth conf setting"
)

_TEMPLATE_WORDS = name_set("example examples sample template tmpl tpl dist")
_SECRET_WORDS = ("secret", "passw", "passphrase", "credential", "creds", "apikey", "privkey", "mnemonic", "htdigest")
_HINT_WORDS = name_set(
    "key keys token tokens pass pw pwd auth oauth private vault cookie cookies session login wallet recovery totp"
    " keyfile keypair keyring logins mfa otp"
)
_SETTINGS_WORDS = name_set("conf env environment local prod production")
SECRET_FOLDER_WORDS = name_set("secret secrets credentials creds keys private envs")
_ILLUSTRATING_FOLDERS = name_set("test tests spec specs testdata fixtures e2e doc docs example examples samples")
_ILLUSTRATING_WORDS = name_set("test tests conftest spec readme changelog")
_DATA_FOLDERS = name_set("data dataset datasets fixtures testdata snapshots results reports logs locales i18n recipes")
# What tools leave or read that says nothing private: version pins, lists of paths, locks, caches and stamps.
_HARMLESS = re.compile(
    r"^\.(?:.*[-_.]versions?|nvmrc|sdkmanrc|bazelversion|.*ignore|gitattributes|(?:git)?keep|editorconfig|ds_store"
    r"|coverage(?:\..*)?|testmondata.*|dirstamp|depend|ninja_.*|terraform\.lock\.hcl|flutter-plugins.*|dmypy\.json)$"
    r"|-wrapper\.properties$|cache$|^\..*(?:cache|stamp)|[-.]lock\.(?:json|yaml)$"
    r"|^(?:rust-toolchain.toml|package.json|npm-shrinkwrap.json|tsconfig.*json|coverage.*json|.*manifest.json)$"
    r"|^(?:pyvenv\.cfg|cmakecache\.txt)$"
)
# The ending that an editor, a file manager or a person gives a copy: `~`, `.bak`, `-2031-01-04`, ` (2)`.
_BACKUP = re.compile(r"(?:~|\.~\d+~|[._-](?:bak|backup|bk|old|orig|save|saved|copy|tmp|\d[\d_-]*)| copy| \(?\d+\)?)$")
_VIM_SWAP_ENDS = (".swp", ".swo", ".swn")
_WORD = r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])"  # `APIKeyFile` has three
_SETTINGS_NAME = r"(?i)config|settings|(?<!\bs)rc$"  # `bashrc`, but not `src`


@lru_cache(maxsize=1024)
def original(name: str) -> str:
    """Gives a name in lower case. For a backup or an editor's swap file, it is that of the file which was copied."""
    name = name.lower()
    if name.startswith("#") and name.endswith("#"):  # Emacs
        name = name[1:-1]
    if name.startswith(".") and name.endswith(_VIM_SWAP_ENDS):
        name, _, _ = name.rpartition(".")
        if not is_well_known(name):  # Vim gives `.env` and `env` the same swap file
            name = name.removeprefix(".")
    while True:
        shorter = _BACKUP.sub("", name)
        if shorter in (name, ""):
            return name
        name = shorter


def words(name: str) -> set[str]:
    """Splits a name into its words, in lower case."""
    return {word.lower() for word in re.findall(_WORD, name)}


def has_word(name: str, wanted: frozenset[str]) -> bool:
    """Tells whether any whole word of a name is one of those wanted."""
    return not wanted.isdisjoint(words(name))


def kind(name: str) -> Kind:
    """Tells the kind of an `original` name. `settings.json.local` is of the kind of `settings.json`."""
    stem, *suffixes = name.split(".")
    if stem in _SOURCE_NAMES:
        return Kind.SOURCE
    if not stem and len(suffixes) == 1:  # a dot name has no suffix
        return Kind.OTHER
    if suffixes and suffixes[-1] in _KINDS:
        return _KINDS[suffixes[-1]]
    if any(_KINDS.get(suffix) is Kind.SETTINGS for suffix in suffixes):
        return Kind.SETTINGS
    return Kind.OTHER


def is_well_known(name: str) -> bool:
    """Tells whether an `original` name is that of a secret file wherever it is found."""
    if name in _SECRET_NAMES:
        return True
    if name.startswith(_SECRET_STARTS) or name.endswith(_SECRET_ENDS):
        return not is_template(name) and not name.endswith(".d.ts") and name != "go.env"  # a part of Go
    return False


def has_bare_words(name: str) -> bool:
    """Tells whether source of this `original` name is for a shell or for make, where a literal needs no quotes."""
    stem, dot, _ = name.partition(".")
    return not dot or stem in _SOURCE_NAMES or name.endswith(_SCRIPT_ENDS)


def is_template(name: str) -> bool:
    """Tells whether a file is one to copy and fill in, such as `.env.example`."""
    return has_word(name, _TEMPLATE_WORDS)


def is_harmless(name: str) -> bool:
    """Tells whether an `original` name is that of a tool's file which says nothing private."""
    return bool(_HARMLESS.search(name)) and not says_secret(name) and not hints_at_secret(name)


def says_secret(name: str) -> bool:
    """Tells whether an `original` name has a word in it that can only mean a secret."""
    return any(word in name for word in _SECRET_WORDS)


def hints_at_secret(path: str) -> bool:
    """Tells whether a file's name, or a folder above it, has a word that often means a secret."""
    *folders, name = path.split("/")
    is_in_secret_folder = any(folder.lower().strip("._") in SECRET_FOLDER_WORDS for folder in folders)
    return is_in_secret_folder or has_word(name, _HINT_WORDS)


def hints_at_settings(name: str) -> bool:
    """Tells whether a name has a word that often means settings."""
    return has_word(name, _SETTINGS_WORDS) or bool(re.search(_SETTINGS_NAME, name))


def illustrates(path: str) -> bool:
    """Tells whether a file is a test, a manual or an example, where passwords are made up."""
    *folders, name = path.split("/")
    if any(folder.lower().strip("_") in _ILLUSTRATING_FOLDERS for folder in folders):
        return True
    return is_template(name) or has_word(name, _ILLUSTRATING_WORDS)


def is_among_data(path: str) -> bool:
    """Tells whether a file lies below a folder of data, or in a cache."""
    *folders, _ = path.lower().split("/")
    return any(folder.strip("._") in _DATA_FOLDERS or "cache" in folder for folder in folders)
