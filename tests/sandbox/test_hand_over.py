"""Tests what root gives to the owner of a checkout."""

import os

import pytest

from cloche_sandbox.changes.model.host_tree import hand_over
from tests.support.project import ORDINARY_UID


@pytest.mark.skipif(os.geteuid() != 0, reason="is about root")
def test_a_file_of_roots_that_has_a_name_elsewhere_stays_roots(tmp_path):
    checkout = tmp_path / "checkout"
    refs = checkout / "refs"
    refs.mkdir(parents=True)
    os.chown(checkout, ORDINARY_UID, ORDINARY_UID)
    (refs / "made").touch()
    (tmp_path / "outside").touch()
    (refs / "linked").hardlink_to(tmp_path / "outside")
    hand_over(str(refs), like=str(checkout))
    assert (refs / "made").stat().st_uid == ORDINARY_UID
    assert (tmp_path / "outside").stat().st_uid == 0
