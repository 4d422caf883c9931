"""Holds the table's rows for HTTP clients, probes, remote copies, registries, clusters, clouds and databases."""

from cloche_recipe.commands.table.row import HEADER, Row, each

_WEB = r"(?i)(?!.*\b(?!https?:|ftps?:)[a-z]+://).*"  # only HTTP and FTP: others send data, or read files
_FIELD = r"[\w.-]+=.*"  # and so not `@file`
# `--write-out` reads a file with `@`, and writes one with `%output`.
_CURL = f"""-f --fail --fail-with-body --fail-early -s --silent -S --show-error -L --location -I --head -i --include -v
    --verbose -k --insecure -g --globoff -N --no-buffer -4 -6 -q -# -n --netrc -Z --parallel --compressed --progress-bar
    --no-progress-meter --http1.1 --http2 --tlsv1.2 --tlsv1.3 --proto= --create-dirs --url@{_WEB} -o> --output> -D>
    --dump-header> -O --remote-name -X=GET|HEAD --request=GET|HEAD -H={HEADER} --header={HEADER} -A= --user-agent= -u=
    --user= -b< --cookie< -w=(?!@|.*%output).* --write-out=(?!@|.*%output).* -m= --max-time= --connect-timeout= --retry=
    --retry-delay= --retry-max-time= --retry-connrefused --retry-all-errors -r= --range= --max-redirs= --max-filesize=
    --limit-rate= --cacert< --cert< --key< --resolve= -x= --proxy= --noproxy= -e= --referer= --oauth2-bearer= -G --get
    -d={_FIELD} --data={_FIELD} --data-urlencode={_FIELD} -c> --cookie-jar> --ipv4 --ipv6 --http1.0 --http3 --basic
    --digest --netrc-file< --netrc-optional --capath= --connect-to= --proto-redir= --location-trusted --path-as-is -y=
    -Y= --speed-time= --speed-limit= -R --remote-time --remove-on-error --parallel-max= --aws-sigv4= -l --list-only
    --ssl-reqd --no-keepalive"""
_WGET = f"""-q --quiet -nv --no-verbose -S --server-response -O> --output-document> -N --timestamping -c --continue -U=
    --user-agent= --spider -P/ --directory-prefix/ -T= --timeout= -t= --tries= --header={HEADER} --user= --password=
    --no-check-certificate --retry-connrefused --show-progress --progress= --https-only --waitretry= --read-timeout=
    --connect-timeout= --dns-timeout= --max-redirect= --limit-rate= --no-cache --ca-certificate< --http-user= -4 -6
    --http-password= --retry-on-http-error= --secure-protocol= --referer="""
_HTTPIE = """-b --body -h --headers -p= --print= -F --follow --check-status -I --ignore-stdin --timeout= -a= --auth=
    --pretty="""
_HTTPIE_READ = r"(GET|HEAD) \S+( [\w-]+==\S*)*"  # a method, a URL, and only query parameters
_S_CLIENT = """-connect= -servername= -showcerts -brief -status -CAfile< -verify_return_error -verify_hostname= -tls1_2
    -tls1_3 -alpn="""

# A download ends in a place that is plainly local: a value at its start could name another host or bucket.
_HERE = r"[\w.~-]*(/[^\s:]*)?"
_FROM_BUCKET = rf"(s3|gs)://\S+ {_HERE}"
_FROM_HOST = rf"[^\s/:]+:\S* {_HERE}"
_SSH = r"-q -i< -o=(StrictHostKeyChecking|BatchMode|ConnectTimeout)=[\w-]+"
# A host, and a command that only reads, with nothing in its words that the remote shell would expand.
_REMOTE_READ = r"\S+ (cat|ls|df|du|free|uptime|uname|head|tail|stat|wc|systemctl (status|is-active))( [\w./ -]*)?"
_RSYNC = """-a -r -l -t -p -z -v -q -c -h -L --archive --recursive --compress --verbose --quiet --checksum --delete
    --exclude= --include= --timeout= --contimeout= --no-motd -e=ssh"""
_RCLONE = "-q --quiet -v --checksum --fast-list --include= --exclude= --transfers= --max-depth="

_IMAGE = "-q --quiet --platform="
_SKOPEO = "--raw --config --no-tags -f= --format= --creds= --tls-verify? --override-os= --override-arch= --retry-times="
_COSIGN = """--key< --signature< --certificate< --bundle< --certificate-identity= --certificate-identity-regexp=
    --certificate-oidc-issuer= --type="""

_KUBE = "-n= --namespace= --context= --kubeconfig< --request-timeout="
# An output format such as `jsonpath-file` would read a file.
_KUBE_QUERY = f"""{_KUBE} -o=(?!\\S*file).* --output=(?!\\S*file).* -l= --selector= --field-selector= -A
    --all-namespaces --no-headers --sort-by= --show-labels -L= --ignore-not-found --raw= -c= --container=
    --all-containers? --containers --tail= --since= --since-time= --timestamps -p --previous --prefix --timeout= --for=
    --all --client --revision="""
_KUBE_READS = """get, describe, logs, events, explain, version, cluster-info, api-resources, api-versions, top, wait,
    rollout status, rollout history, auth can-i, auth whoami"""
_HELM = "-n= --namespace= --kube-context= --kubeconfig<"
_HELM_QUERY = f"""{_HELM} -o= --output= -A --all-namespaces -a --all -q --short --filter= --max= --revision= --deployed
    --failed --version= --versions -l --devel --repo@"""
_HELM_READS = "list, ls, status, history, get values, get manifest, get notes, get metadata, get all, search hub"

_AWS = """--region= --profile= --output= --query= --endpoint-url@ --no-cli-pager --no-paginate --no-sign-request
    --cli-read-timeout= --cli-connect-timeout="""
_AWS_QUERY = f"""{_AWS} --filter= --filters= --max-items= --max-results= --page-size= --limit= --name= --names= --id=
    --path= --recursive --with-decryption --secret-id= --bucket= --key= --prefix= --delimiter= --version-id=
    --instance-ids= --image-ids= --image-id= --owners= --group-ids= --vpc-ids= --cluster= --cluster-name= --services=
    --service-name= --tasks= --task-definition= --stack-name= --function-name= --qualifier= --repository-name=
    --repository-names= --table-name= --log-group-name= --log-group-name-prefix= --log-stream-name= --filter-pattern=
    --start-time= --end-time= --period= --namespace= --metric-name= --statistics= --dimensions= --alarm-names=
    --queue-url= --queue-name= --attribute-names= --topic-arn= --role-name= --user-name= --policy-arn= --hosted-zone-id=
    --distribution-id= --db-instance-identifier= --target-group-arn= --certificate-arn= --auto-scaling-group-names=
    --time-period= --granularity= --metrics= --ids= --project-name="""
_AWS_SERVICES = """acm apigateway autoscaling batch ce cloudformation cloudfront cloudtrail cloudwatch codeartifact
    codebuild codepipeline dynamodb ec2 ecr ecs efs eks elasticache elb elbv2 events iam kms lambda logs organizations
    rds route53 secretsmanager sns sqs ssm stepfunctions sts"""
# A `get-` may save to an operand, so it may have none; and one that issues a token does more than read.
_AWS_READ = r"(list|describe)-[a-z0-9-]+( .*)?|filter-log-events|get-(?!.*(token|credential|random|import))[a-z-]+"
_S3_READS = "head-object head-bucket list-buckets list-objects list-objects-v2 list-object-versions get-bucket-policy"
_S3_COPY = f"{_AWS} --recursive --quiet --only-show-errors --no-progress --exclude= --include= --delete --size-only"
_GCLOUD = "--project= --format= -q --quiet --verbosity="
_GCLOUD_QUERY = f"""{_GCLOUD} --filter= --limit= --sort-by= --region= --zone= --zones= --location= --platform=
    --service= --secret= --cluster= --instance= --repository= --include-tags --freshness= --order="""
_GCLOUD_NOUNS = """projects, secrets, secrets versions, builds, functions, compute instances, compute images,
    compute disks, compute addresses, compute networks, compute zones, compute regions, run services, run revisions,
    run jobs, container clusters, container images, artifacts repositories, artifacts docker images, sql instances,
    sql backups, app versions, storage buckets, storage objects, iam service-accounts, pubsub topics,
    pubsub subscriptions, dns managed-zones, dns record-sets"""
_GCLOUD_READS = """secrets versions access, logging read, container images list-tags, artifacts docker tags list,
    projects get-iam-policy, services list, storage ls, storage cat"""
_AZ = """-o= --output= --query= --subscription= -g= --resource-group= -n= --name= --id= --ids= -l= --location= --all
    --only-show-errors --vault-name= --account-name= -c= --container-name= --auth-mode= --prefix= --repository= --image=
    --top= --orderby= --slot="""
_AZ_NOUNS = """account, group, resource, vm, aks, acr, acr repository, webapp, functionapp, containerapp, keyvault,
    keyvault secret, storage account, storage container, storage blob, deployment group, network vnet, pipelines runs"""
_TERRAFORM = "-no-color -json -raw"
_POSTGRES = "-h= --host= -p= --port= -U= --username= -d= --dbname="
# A function could do anything, so the only one is `count(*)`.
_SELECT = r"(?i)select\s(count\(\*\)|(?!into\b)[^;($\\])*;?"
_REDIS_READ = r"(?i)(ping|info|dbsize|get|exists|ttl|llen|hget|hgetall)( .*)?"
_PG_DUMP = f"""{_POSTGRES} -s --schema-only -a --data-only -O --no-owner -x --no-privileges --no-acl -t= --table= -n=
    --schema= -F=[cpt] --format=(custom|plain|tar) -f> --file>"""


def _query(flags: str, pattern: str = ".*") -> Row:
    """Builds the row of a command that asks a service, and leaves nothing here but what its flags name."""
    return Row(flags, reaches="other", pattern=pattern)


def _download(flags: str, pattern: str) -> Row:
    """Builds the row of a command that copies from a service to its last operand."""
    return Row(flags, kind="target", reaches="other", pattern=pattern)


def _every_pair(nouns: str, verbs: str) -> str:
    return ",".join(f"{noun} {verb}" for noun in nouns.split(",") for verb in verbs.split())


ROWS: dict[str, Row] = {
    # HTTP
    "curl": Row(_CURL, kind="curl", reaches="url", pattern=_WEB),
    # Without one of the flags that it needs, a second `wget` saves a second copy, as file.1.
    "wget": Row(
        _WGET, kind="wget", reaches="url", requires="-O --output-document -N --timestamping -c --continue --spider"
    ),
    **each("http https xh", _query(_HTTPIE, _HTTPIE_READ)),
    # Probes
    **each("dig nslookup host ping whois traceroute", _query("*")),
    **each("hosts ahosts ahostsv4", _query(""), under="getent"),
    "nc": Row("-z -v -n -w=", reaches="other", requires="-z"),
    "openssl s_client": Row(_S_CLIENT, kind="handshake", reaches="other", pattern=""),
    "ssh-keyscan": _query("-H -t= -p= -T="),
    # Other hosts
    "ssh": _query(f"{_SSH} -n -T -p=", _REMOTE_READ),
    "scp": _download(f"{_SSH} -p -C -P=", _FROM_HOST),  # a second `scp -r` would copy into the first copy
    "rsync": _download(_RSYNC, _FROM_HOST),
    **each("copy copyto sync", _download(_RCLONE, _FROM_HOST), under="rclone"),
    **each("ls lsd lsf lsl lsjson cat size", _query(_RCLONE, r"[\w-]+:\S*"), under="rclone"),
    **each("ftp, sftp, twine, docker build", Row(reaches="other", never="can change things elsewhere")),
    # Images and registries
    **each("docker pull, docker image pull, podman pull", Row(_IMAGE, reaches="other", updates=".")),
    "docker compose": Row("-f< --file< -p= --project-name= --profile=", kind="subcommand"),
    "docker compose pull": Row("-q --quiet --ignore-pull-failures --include-deps", reaches="other", updates="."),
    **each("docker tag, podman tag", Row(reads="images", updates=".")),
    **each(
        "images, inspect, image ls, image inspect", Row("-q --digests -f= --format=", reads="images"), under="docker"
    ),
    "docker save": Row("-o> --output>", reads="images"),
    **each(
        "manifest inspect, buildx imagetools inspect, search", _query("-v --verbose --raw --format="), under="docker"
    ),
    "skopeo": Row("--override-os= --override-arch= --version", kind="subcommand"),
    **each("inspect list-tags", _query(_SKOPEO, r"docker://\S+"), under="skopeo"),
    **each("digest ls manifest config catalog", _query("--platform= --full-ref"), under="crane"),
    **each(
        "repo tags, repo ls, manifest fetch, resolve, discover", _query("--pretty --descriptor --format="), under="oras"
    ),
    "oras pull": Row("-o/ --output/ --platform=", reaches="other", updates="."),
    **each("tag ls, image digest, image inspect, manifest get", _query("--platform= --format="), under="regctl"),
    **each("verify verify-attestation", _query(_COSIGN), under="cosign"),
    "cosign verify-blob": Row(_COSIGN, kind="files", reaches="other"),
    # Clusters
    "kubectl": Row(_KUBE, kind="subcommand"),
    **each(_KUBE_READS, _query(_KUBE_QUERY), under="kubectl"),
    "helm": Row(_HELM, kind="subcommand"),
    **each(_HELM_READS, _query(_HELM_QUERY), under="helm"),
    **each("all chart values readme crds", Row(_HELM_QUERY, kind="chart", reaches="other"), under="helm show"),
    "helm search repo": Row(_HELM_QUERY, reads="helm-repositories"),
    **each("add update", Row("--force-update", reaches="other", updates="."), under="helm repo"),
    "helm pull": Row("--version= --repo@ --devel -d/ --destination/", reaches="other", updates="."),
    **each("build update", Row("--skip-refresh", kind="target", reaches="other", updates="."), under="helm dependency"),
    # Clouds
    "aws": Row(f"{_AWS} --version", kind="subcommand"),
    **each(_AWS_SERVICES, _query(_AWS_QUERY, _AWS_READ), under="aws"),
    **each(_S3_READS, _query(_AWS_QUERY, ""), under="aws s3api"),
    "aws s3api get-object": _download(_AWS_QUERY, r"\S+"),
    "aws s3 ls": _query(f"{_AWS} --recursive --human-readable --summarize"),
    **each("cp sync", _download(_S3_COPY, _FROM_BUCKET), under="aws s3"),
    "gcloud": Row(f"{_GCLOUD} --version", kind="subcommand"),
    **each(f"{_every_pair(_GCLOUD_NOUNS, 'list describe')}, {_GCLOUD_READS}", _query(_GCLOUD_QUERY), under="gcloud"),
    "gsutil": Row("-m -q", kind="subcommand"),
    **each("ls cat stat du", _query("-l -L -r -h -s"), under="gsutil"),
    **each("gsutil cp, gcloud storage cp", _download(_GCLOUD, _FROM_BUCKET)),  # without -r, as for `scp`
    **each("gsutil rsync, gcloud storage rsync", _download(f"{_GCLOUD} -r --recursive", _FROM_BUCKET)),
    **each(f"{_every_pair(_AZ_NOUNS, 'list show')}, acr repository show-tags", _query(_AZ, ""), under="az"),
    "az storage blob download": _query(f"{_AZ} -f> --file> --no-progress", ""),
    "terraform init": Row("-no-color -input=false -backend=false -lockfile=readonly", reaches="other", updates="."),
    **each("output, state list, state show, state pull", _query(_TERRAFORM), under="terraform"),
    **each("kv get, kv list, status", _query("-field= -format= -mount="), under="vault"),
    # Databases
    "pg_isready": _query(f"{_POSTGRES} -q -t="),
    "pg_dump": _query(_PG_DUMP),
    "psql": Row(f"{_POSTGRES} -A -t -q -X --csv -c={_SELECT}", reaches="other", requires="-c"),
    "redis-cli": _query("-h= -p= -u= -n= --tls --raw", _REDIS_READ),
}
