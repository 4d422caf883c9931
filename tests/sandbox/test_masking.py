import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cloche_sandbox.core.masking import Masker

quick = settings(derandomize=True, deadline=None, database=None, max_examples=300)


def streamed(masker, data, size):
    sent, held = b"", b""
    for start in range(0, len(data), size):
        piece, held = masker.piece(held, data[start : start + size])
        sent += piece
    return sent + masker.data(held)


@pytest.mark.parametrize("form", ['p"ss/wörd', r"p\"ss/w\u00f6rd", "p%22ss%2Fw%C3%B6rd"])
@pytest.mark.parametrize("size", [1, 4, 100])
def test_plain_json_and_url_forms_are_masked(form, size):
    assert streamed(Masker({"KEY": 'p"ss/wörd\n'}), f"<{form}>".encode(), size) == b"<***KEY***>"


def test_the_longest_secret_wins():
    masker = Masker({"A": "secret", "B": "secret-two", "BLANK": " "})
    assert masker.text("secret-two secret") == "***B*** ***A***"
    assert masker.value({"secret": [("secret", 1, None)]}) == {"***A***": [["***A***", 1, None]]}


def test_only_a_possible_start_is_held_back():
    assert Masker({"A": "secret"}).piece(b"", b"some sec") == (b"some ", b"sec")


@quick
@given(st.lists(st.text("ab", min_size=6, max_size=8), min_size=1, max_size=2), st.text("abx"), st.integers(1, 20))
@example(["abcabc"], "abcabcabc", 9)
def test_any_split_equals_the_whole(secrets, filler, size):
    masker = Masker({f"S{index}": secret for index, secret in enumerate(secrets)})
    data = (filler + filler[:2].join(secrets * 2) + filler).encode()
    assert streamed(masker, data, size) == masker.data(data)
