"""The certificate authorities that the operator trusts."""

import re
import ssl
from collections.abc import Mapping
from pathlib import Path


def trusted_certificates(environ: Mapping[str, str]) -> str:
    """The operator's certificate authorities. A key that is kept in the same file is left out."""
    try:
        text = Path(environ.get("SSL_CERT_FILE") or ssl.get_default_verify_paths().cafile or "").read_text("latin-1")
    except OSError:
        return ""
    return "".join(f"{pem}\n" for pem in re.findall(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----", text))
