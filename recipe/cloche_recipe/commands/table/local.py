"""Holds the table's rows for commands that use no network: builtins, filters, checksums, files and archives."""

from cloche_recipe.commands.table.row import Row, each

_WRAPPER = "-0 -E -H -r -t -d= -I= -L= -n= -o= -P= -u="
# To tar, an archive with a colon in its name is on another host.
_TAR = """-x -t -z -j -J -v -p -m -O -f<[^:]* --file<[^:]* -C/ --directory/ --extract --list --gzip --bzip2 --xz --zstd
    --verbose --to-stdout --strip-components= --no-same-owner --no-same-permissions --wildcards --exclude=
    --overwrite"""
_GREP = """-E -F -P -i -v -o -q -c -n -w -x -h -H -s -l -L -a -I -z -r -R -e= -f< -m= -A= -B= -C= --quiet --count
    --extended-regexp --fixed-strings --ignore-case --invert-match --only-matching --line-number --max-count= --color?
    --include= --exclude= --exclude-dir="""
_JQ = """-r -c -e -s -S -n -j -R -M -C -a --raw-output --compact-output --exit-status --slurp --sort-keys --null-input
    --join-output --raw-input --tab --indent= --arg+ --argjson+"""
_SORT = """-n -r -u -h -V -f -s -z -g -b -d -M -c -k= -t= -o> --unique --reverse --numeric-sort --version-sort --key=
    --field-separator="""
_DIFF = """-u -q -r -s -w -b -B -i -N -y -a -c -U= --unified? --brief --recursive --color? --label= --ignore-all-space
    --strip-trailing-cr"""
_FIND = """-type= -name= -iname= -path= -maxdepth= -mindepth= -size= -empty -not -o -a -prune -print -print0
    -printf="""
_SUMS = "md5sum sha1sum sha224sum sha256sum sha384sum sha512sum shasum b2sum cksum"
_SUM = "-c --check --quiet --status --strict --ignore-missing --tag -b -a="
_X509 = """-in< -inform= -outform= -out> -noout -text -dates -startdate -enddate -subject -issuer -serial -fingerprint
    -sha1 -sha256 -pubkey -ext= -checkend= -checkhost= -nameopt="""
_DIGEST = "-sha1 -sha256 -sha384 -sha512 -md5 -binary -hex -r -verify< -signature< -out>"
_GPG = "--verify --dearmor --show-keys --with-fingerprint --with-colons --batch --yes -q --quiet -o> --output>"
_COMPRESSORS = "gzip gunzip xz unxz bzip2 bunzip2 zstd unzstd"

_VARIABLE_NAMES = r"[\w ]*"
_DURATION_AND_COMMAND = r"[\d.]+[smh]? .*"
_COMMAND_WITHOUT_SETTINGS = r"[a-z/][^\s=]*( .*)?"
_ONLY_A_FORMAT = r"(\+.*)?"  # any other operand of `date` sets the clock
_MODE_THAT_KEEPS_ACCESS = r"([ugoa]*\+[rwx]+|0?[67]\d\d) .*"  # it only adds, or lets the owner read and write

ROWS: dict[str, Row] = {
    # The shell's own
    **each(": true false echo pwd", Row("*")),
    **each("exit break continue", Row(kind="jump")),
    "test": Row("*", kind="test"),
    "cd": Row(kind="cd", pattern="[^-].*"),
    "set": Row("-e -u -x -v -E -a -o=pipefail|errexit|nounset|xtrace|errtrace", pattern=""),
    "printf": Row(kind="format"),
    **each("read unset", Row("-r", kind="variables", pattern=_VARIABLE_NAMES)),
    **each("export declare readonly", Row("-r -x", pattern=_VARIABLE_NAMES)),
    "trap": Row(kind="script"),
    "eval": Row(kind="script", never="runs text as commands"),
    # Commands that run another
    **each("bash sh", Row("-c -e -u -x -o=pipefail", kind="script", never="runs a script")),
    **each("command exec time", Row("-v", kind="command")),
    "timeout": Row("-k= --kill-after= -s= --signal= --foreground", kind="command", pattern=_DURATION_AND_COMMAND),
    **each("sudo nice", Row(r"-E -H -u= -n=\d+", kind="wrapper", pattern=_COMMAND_WITHOUT_SETTINGS)),
    **each("env nohup setsid stdbuf xargs", Row(_WRAPPER, kind="wrapper", never="is not known to be safe")),
    "python": Row("-m", kind="subcommand", requires="-m"),
    # Filters and queries
    **each("tr basename dirname id whoami uname arch nproc printenv sleep seq expr numfmt envsubst", Row("*")),
    **each("cat tac rev wc cmp comm zcat bzcat xzcat zstdcat", Row("-c -l -w -m -n -s -1 -2 -3", kind="files")),
    **each("head tail", Row("-NUM -q -n= -c= --lines= --bytes=", kind="files")),
    **each("cut paste", Row("-s -b= -c= -d= -f= --delimiter= --fields= --complement", kind="files")),
    "nl": Row("-b= -w=", kind="files"),
    **each("fold fmt", Row("-s -w=", kind="files")),
    "column": Row("-t -s= -N=", kind="files"),
    "join": Row("-t= -1= -2= -j= -a= -v=", kind="files"),
    **each("od hexdump strings", Row("-C -c -x -A= -t= -N= -n=", kind="files")),
    "iconv": Row("-c -f= -t=", kind="files"),
    "sort": Row(_SORT, kind="files"),
    # A second operand would be a file to write.
    **each("uniq base64 base32", Row("-c -d -u -i -w= --decode --wrap=", kind="files", pattern=r"\S*")),
    "xxd": Row("-p -r -l= -c=", kind="files", pattern=r"\S*"),
    "python json.tool": Row("--sort-keys --compact --indent= --no-ensure-ascii", kind="files", pattern=r"\S*"),
    "ls": Row("-l -a -A -1 -h -s -d -F -r -R -S -t", kind="folders"),
    "du": Row("-a -b -c -h -k -m -s -d= --max-depth=", kind="folders"),
    "stat": Row("-L -c= --format= --printf=", kind="files"),
    "file": Row("-b -i -L --brief --mime --mime-type", kind="files"),
    "diff": Row(_DIFF, kind="folders"),
    "find": Row(_FIND, kind="folders"),
    **each("which type realpath readlink", Row("-f -e", kind="files")),
    "date": Row("-u --utc -R -I? --iso-8601? --rfc-3339= -d= --date=", kind="clock", pattern=_ONLY_A_FORMAT),
    "jq": Row(_JQ, kind="filter"),
    "yq": Row("-r -c -e -n -N -P -M -o= -p= --output-format= --arg+", kind="filter"),  # one yq's -s writes files
    "xmllint": Row("--xpath= --format --noout --html --nonet --schema<", kind="files"),
    **each("grep egrep fgrep zgrep", Row(_GREP, kind="grep")),
    "sed": Row("-n -E -r -z -e=", kind="sed"),
    **each("awk gawk mawk", Row("-F= -v=", kind="awk")),
    # Checksums, signatures and certificates
    **each(_SUMS, Row(_SUM, kind="sums")),
    "openssl x509": Row(_X509, pattern=""),
    **each("dgst sha1 sha256 sha512", Row(_DIGEST, kind="files"), under="openssl"),
    "openssl base64": Row("-d -A -in< -out>", pattern=""),
    "openssl verify": Row("-CAfile< -untrusted<", kind="files"),
    "gpg": Row(_GPG, kind="gpg", requires="--verify --dearmor --show-keys"),
    "gpgv": Row("-q --quiet --keyring<", kind="files"),
    "minisign": Row("-V -q -m< -x< -p< -P=", requires="-V", pattern=""),
    # Files
    "mkdir": Row("-p --parents -m=", kind="create", collides=True, unless="-p --parents"),
    "mktemp": Row("-d", pattern=""),  # in $TMPDIR, which is no part of a result
    "touch": Row(kind="create"),
    "chmod": Row(kind="chmod", pattern=_MODE_THAT_KEEPS_ACCESS),
    "rm": Row("-f --force -r -R --recursive", kind="remove"),
    "tee": Row(kind="tee"),
    "cp": Row("-f -p -r -R -a -v", kind="copy"),
    "install": Row(r"-D -p -v -m=0?[67]\d\d -o= -g=", kind="copy"),
    "mv": Row("-f -v", kind="move"),
    "python venv": Row(kind="target", pattern=r"\S+"),
    # Archives
    "tar": Row(_TAR, requires="-x -t --extract --list", updates="."),
    "unzip": Row("-o -q -p -l -t -j -d/", kind="files", updates=".", one_way=True, unless="-o -p -l -t"),
    "zipinfo": Row("-1 -l -t", kind="files"),
    **each(_COMPRESSORS, Row("-d -c -t -q -f -k --decompress", kind="compress", one_way=True, unless="-f -c -t")),
    "dpkg-deb": Row("-I --info -c --contents -f --field", kind="files"),
    "dpkg": Row("--print-architecture", pattern=""),
    "lsb_release": Row("-a -c -d -i -r -s", pattern=""),
}
