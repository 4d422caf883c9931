"""Tests that a store of run records is kept apart from other users, and from other machines."""

import os
import stat

from cloche_sandbox.records.store import Store, store_id


def test_a_state_folder_that_was_open_to_others_is_closed(tmp_path):
    store = Store({"HOME": str(tmp_path)})
    store.folder.mkdir(parents=True)
    store.folder.chmod(0o755)
    with store.create("run"):
        assert stat.S_IMODE(store.folder.stat().st_mode) == 0o700


def test_two_machines_with_one_state_path_do_not_claim_each_others_sandboxes(tmp_path, monkeypatch):
    def id_on(machine):
        monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Linux", machine, "6.1", "1", "x86_64")))
        return store_id(tmp_path)

    assert id_on("one") == id_on("one")
    assert id_on("one") != id_on("other")
