"""The fuzzer's properties, on its seeds and on what it has found."""

import os

import pytest

from tests.fuzz import targets

FOUND = []
CASES = [(target, os.fsencode(seed)) for target, seeds in targets.SEEDS.items() for seed in seeds] + FOUND


@pytest.mark.parametrize(("target", "data"), CASES)
def test_the_property_holds(target, data):
    target(data)  # it asserts


@pytest.mark.parametrize("seed", targets.SEEDS[targets.change_set])
def test_each_seed_of_a_change_set_reaches_the_properties(seed):
    assert targets.judged_changes(seed.split("\n"))


@pytest.mark.parametrize("bad", [["file ../x 1"], ["nonsense x"], ["file x 1", "file x/below 1"]])
def test_bad_lines_do_not_keep_the_rest_of_a_change_set_from_being_judged(bad):
    assert {"first", "last"} <= set(targets.judged_changes(["file first 1", *bad, "file last 1"]))
