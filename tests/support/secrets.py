"""Made-up secrets, put together here so that no scanner takes them for real ones."""

OPAQUE = "9fK2" + "mQ7xL0pZ4vB8nR1tY6wC"
TOKEN = "ghp_" + OPAQUE + "a1B2c3D4e5F6"
PRIVATE_KEY = "-----BEGIN OPENSSH " + f"PRIVATE KEY-----\n{OPAQUE * 3}\n-----END OPENSSH " + "PRIVATE KEY-----\n"

# Most say nothing by their content, so that only being ignored settings gives them away.
SECRET_FILES = {
    **dict.fromkeys(
        ["credentials.json", ".docker/config.json", ".claude/settings.local.json", "acme.json"], '{"a": 1}'
    ),
    **dict.fromkeys(["kubeconfig", "config/database.yml", ".yarnrc.yml", ".bundle/config", "values.yaml.bak"], "a: b"),
    **dict.fromkeys(["prod.tfvars", "prod.env", ".env~", ".envrc.local", ".dev.vars", "local.properties"], "a = 1"),
    **dict.fromkeys([".streamlit/secrets.toml", "odbc.ini", "staging", ".sentryclirc", "app.conf.local"], "a = 1"),
    **dict.fromkeys(["config/master.key", "release.jks", "secrets/db", "vault_pass.txt", "app/Secrets.swift"], "x"),
    "wp-config.php": "<?php define('DB_PASSWORD', 'wordpress');",
    "local_settings.py": "SECRET_KEY = 'django-insecure-abc'",
    "deploy-key": PRIVATE_KEY,
    "jwt": OPAQUE,
}
