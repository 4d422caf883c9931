"""Reads the certificate authorities that the operator trusts."""

import re
import ssl
from collections.abc import Mapping
from pathlib import Path

_CERTIFICATE = r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----"


def trusted_certificates(environ: Mapping[str, str]) -> str:
    """Gives the operator's certificate authorities as PEM. A key that is kept in the same file is left out."""
    # Not `cafile`, which goes by this process's variables.
    path = environ.get("SSL_CERT_FILE", ssl.get_default_verify_paths().openssl_cafile)
    try:
        text = Path(path).read_text("latin-1")
    except OSError:
        return ""
    return "".join(f"{certificate}\n" for certificate in re.findall(_CERTIFICATE, text))
