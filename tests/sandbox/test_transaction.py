"""Which closed directories a transaction opens in order to look into them."""

import os
import stat

import pytest

from cloche_policy.folders import INTENT_LOGS
from cloche_sandbox.changes.applying.transaction import Transaction
from cloche_sandbox.core.git import Git
from cloche_sandbox.records.store import Record

CLOSED = 0o300


@pytest.fixture
def transaction(tmp_path):
    (tmp_path / INTENT_LOGS).mkdir()
    return Transaction(Record(tmp_path, "run"), "held", Git(os.environ, []), [])


@pytest.fixture
def folder(tmp_path):
    made = tmp_path / "closed"
    made.mkdir(CLOSED)
    yield made
    made.chmod(0o700)


def mode_of(folder):
    return stat.S_IMODE(folder.stat().st_mode)


def test_the_users_own_directory_is_opened(transaction, folder):
    transaction.open_if_closed(str(folder), CLOSED)
    assert (mode_of(folder), transaction.opened) == (0o700, {str(folder): CLOSED})


def test_another_users_directory_stays_closed(transaction, folder, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    transaction.open_if_closed(str(folder), CLOSED)
    assert (mode_of(folder), transaction.opened, transaction.modes) == (CLOSED, {}, {})


def test_a_directory_whose_mode_the_user_has_changed_stays_closed(transaction, folder):
    transaction.open_if_closed(str(folder), 0o100)
    assert (mode_of(folder), transaction.opened) == (CLOSED, {})
