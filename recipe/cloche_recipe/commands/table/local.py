"""The table's rows for commands that use no network: the shell's own, filters, checksums, files and archives."""

from cloche_recipe.commands.table.row import Known, each

_WRAPPER = "-0 -E -H -r -t -d= -I= -L= -n= -o= -P= -u="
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
_PACKERS = "gzip gunzip xz unxz bzip2 bunzip2 zstd unzstd"

ROWS: dict[str, Known] = {
    # The shell's own
    **each(": true false echo pwd", Known("*")),
    **each("exit break continue", Known("", "leave")),
    "test": Known("*", "test"),
    "cd": Known("", "cd", pattern="[^-].*"),
    "set": Known("-e -u -x -v -E -a -o=pipefail|errexit|nounset|xtrace|errtrace", pattern=""),
    "printf": Known("", "format"),
    **each("read unset", Known("-r", "variables", pattern=r"[\w ]*")),
    **each("export declare readonly", Known("-r -x", pattern=r"[\w ]*")),
    "trap": Known("", "script"),
    "eval": Known("", "script", never="runs text as commands"),
    # Commands that run another
    **each("bash sh", Known("-c -e -u -x -o=pipefail", "script", never="runs a script")),
    **each("command exec time", Known("-v", "command")),
    "timeout": Known("-k= --kill-after= -s= --signal= --foreground", "command", pattern=r"[\d.]+[smh]? .*"),
    **each("sudo nice", Known(r"-E -H -u= -n=\d+", "other command", pattern=r"[a-z/][^\s=]*( .*)?")),
    **each("env nohup setsid stdbuf xargs", Known(_WRAPPER, "other command", never="is not known to be safe")),
    "python": Known("-m", "subcommand", needs="-m"),
    # Filters and queries
    **each("tr basename dirname id whoami uname arch nproc printenv sleep seq expr numfmt envsubst", Known("*")),
    **each("cat tac rev wc cmp comm zcat bzcat xzcat zstdcat", Known("-c -l -w -m -n -s -1 -2 -3", "files")),
    **each("head tail", Known("-NUM -q -n= -c= --lines= --bytes=", "files")),
    **each("cut paste", Known("-s -b= -c= -d= -f= --delimiter= --fields= --complement", "files")),
    "nl": Known("-b= -w=", "files"),
    **each("fold fmt", Known("-s -w=", "files")),
    "column": Known("-t -s= -N=", "files"),
    "join": Known("-t= -1= -2= -j= -a= -v=", "files"),
    **each("od hexdump strings", Known("-C -c -x -A= -t= -N= -n=", "files")),
    "iconv": Known("-c -f= -t=", "files"),
    "sort": Known(_SORT, "files"),
    # A second operand would be a file to write.
    **each("uniq base64 base32", Known("-c -d -u -i -w= --decode --wrap=", "files", pattern=r"\S*")),
    "xxd": Known("-p -r -l= -c=", "files", pattern=r"\S*"),
    "python json.tool": Known("--sort-keys --compact --indent= --no-ensure-ascii", "files", pattern=r"\S*"),
    "ls": Known("-l -a -A -1 -h -s -d -F -r -R -S -t", "folders"),
    "du": Known("-a -b -c -h -k -m -s -d= --max-depth=", "folders"),
    "stat": Known("-L -c= --format= --printf=", "files"),
    "file": Known("-b -i -L --brief --mime --mime-type", "files"),
    "diff": Known(_DIFF, "folders"),
    "find": Known(_FIND, "folders"),
    **each("which type realpath readlink", Known("-f -e", "files")),
    "date": Known("-u --utc -R -I? --iso-8601? --rfc-3339= -d= --date=", "clock", pattern=r"(\+.*)?"),
    "jq": Known(_JQ, "filter"),
    "yq": Known("-r -c -e -n -N -P -M -o= -p= --output-format= --arg+", "filter"),  # one yq's -s writes files
    "xmllint": Known("--xpath= --format --noout --html --nonet --schema<", "files"),
    **each("grep egrep fgrep zgrep", Known(_GREP, "grep")),
    "sed": Known("-n -E -r -z -e=", "sed"),
    **each("awk gawk mawk", Known("-F= -v=", "awk")),
    # Checksums, signatures and certificates
    **each(_SUMS, Known(_SUM, "sums")),
    "openssl x509": Known(_X509, pattern=""),
    **each("dgst sha1 sha256 sha512", Known(_DIGEST, "files"), "openssl"),
    "openssl base64": Known("-d -A -in< -out>", pattern=""),
    "openssl verify": Known("-CAfile< -untrusted<", "files"),
    "gpg": Known(_GPG, "gpg", needs="--verify --dearmor --show-keys"),
    "gpgv": Known("-q --quiet --keyring<", "files"),
    "minisign": Known("-V -q -m< -x< -p< -P=", needs="-V", pattern=""),
    # Files
    "mkdir": Known("-p --parents -m=", "made", collides=True, unless="-p --parents"),
    "mktemp": Known("-d", pattern=""),  # in $TMPDIR, which is no part of a result
    "touch": Known("", "made"),
    "chmod": Known("", "modes", pattern=r"([ugoa]*\+[rwx]+|0?[67]\d\d) .*"),
    "rm": Known("-f --force -r -R --recursive", "removed"),
    "tee": Known("", "tee"),
    "cp": Known("-f -p -r -R -a -v", "copied"),
    "install": Known(r"-D -p -v -m=0?[67]\d\d -o= -g=", "copied"),
    "mv": Known("-f -v", "moved"),
    "python venv": Known("", "target", pattern=r"\S+"),
    # Archives
    "tar": Known(_TAR, needs="-x -t --extract --list", updates="."),
    "unzip": Known("-o -q -p -l -t -j -d/", "files", updates=".", one_way=True, unless="-o -p -l -t"),
    "zipinfo": Known("-1 -l -t", "files"),
    **each(_PACKERS, Known("-d -c -t -q -f -k --decompress", "packed", one_way=True, unless="-f -c -t")),
    "dpkg-deb": Known("-I --info -c --contents -f --field", "files"),
    "dpkg": Known("--print-architecture", pattern=""),
    "lsb_release": Known("-a -c -d -i -r -s", pattern=""),
}
