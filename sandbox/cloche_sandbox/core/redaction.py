"""Keeps a run's secrets out of what is shown and stored."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cloche_policy.secrets import is_spelt_by_name
from cloche_sandbox.core.gaps import Cutter
from cloche_sandbox.core.masking import Masker


class Redaction(NamedTuple):
    """It knows every secret of a run, and can only remove them."""

    masker: Masker  # for what is shown
    texts: Cutter  # for the outputs and context that `resume` needs again
    files: Cutter  # for temporary files and artifacts, and to tell which files hold a secret
    is_idle: bool  # there are no secrets
    variables: tuple[str, ...] = ()  # the names of the secrets that steps are given
    context_keys: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()  # those of a past run whose values are not at hand


def file_cutter(secrets: Mapping[str, str], salt: str) -> Cutter:
    """A value that its own name spells, as in POSTGRES_PASSWORD=postgres, is too common in files to count."""
    return Cutter({name: value for name, value in secrets.items() if not is_spelt_by_name(name, value)}, salt)


def from_names(
    variables: Sequence[str], context_keys: Sequence[str], salt: str, environ: Mapping[str, str]
) -> Redaction:
    """For a past run. Its record has only the names of its secrets, so this knows the variables that are still set."""
    known = {name: environ[name] for name in variables if name in environ}
    unknown = [name for name in variables if name not in known]
    return Redaction(
        masker=Masker(known),
        texts=Cutter(known, salt),
        files=file_cutter(known, salt),
        is_idle=not known,
        unknown=(*unknown, *context_keys),
    )
