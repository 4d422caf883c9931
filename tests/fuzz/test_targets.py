"""The fuzzer's properties, on its seeds and on what it has found."""

import os

import pytest

from tests.fuzz import targets

FOUND = []
CASES = [(target, os.fsencode(seed)) for target, seeds in targets.SEEDS.items() for seed in seeds] + FOUND


@pytest.mark.parametrize(("target", "data"), CASES)
def test_the_property_holds(target, data):
    target(data)  # it asserts
