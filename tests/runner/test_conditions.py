import time
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloche_runner.shared.conditions.amplihack import Parser, holds
from cloche_runner.shared.conditions.operators import FUNCTIONS, METHODS, compare
from cloche_runner.shared.errors import StepError
from cloche_runner.shared.values import from_text

quick = settings(derandomize=True, deadline=None, database=None, max_examples=150)
CONTEXT = {
    "empty": "",
    "code": 200,
    "agent": from_text("007"),
    "version": from_text("1.10"),
    "my-key": "v",
    "in_flight": False,
    "items": [1, "two", {"k": [3]}],
    "db": {"host": "h", "in": 1, "a b": 2},
    "twin": {"a b": 2.0, "in": 1, "host": "h"},
    "bare": {},
    "nan": float("nan"),
}
TRUE = r"""
1 == 1.0 ; -1.5 < 0 ; false < true ; True == true ; '5' != '5.0' ; '10' < '9' ; 'Z' < 'a'
' 5.0 ' == 5 ; '10' > 9 ; 5 != 'five' ; true == 'True' ; 'false' == false ; true > 'false' ; true > 0 ; false <= 0
missing == null ; None == null ; missing != '' ; missing != 0 ; missing != false ; db == twin ; [1, [2]] == [1.0, [2],]
'ell' in 'hello' ; 1 in 'a1' ; true in 'is true' ; null in 'null' ; [1, 2] in 'x[1,2]' ; agent in 'agent 7'
'20' in code ; 'ru' in true ; '00' in agent ; '1' in items ; 2 in ['2'] ; true in ['True'] ; 'True' in [true]
'host' not in db ; 'a' not in missing ; not in_flight ; not not 'false' ; '0' ; not 1 == 2 ; agent == 7 ; version == 1.1
true or false and false ; false || true && true ; true or int('') ; (code) == 200 ; my-key == 'v' ; '\n' == 'n'
"it's" == 'it\'s' ; '{{x}}' != '' ; 'a__b' != ''
"""
FALSE = """
missing ; empty ; 0 ; 0.0 ; [] ; bare ; False ; TRUE ; true == 1 ; false == 0 ; true == 'TRUE' ; true == '1'
5 < 'five' ; 5 >= 'five' ; 0 == '' ; missing < 1 ; missing >= missing ; [1] <= [1] ; db >= db ; [1] == [true]
[1] == '[1]' ; 'host' in db ; '' in missing ; 'true' in [1] ; 'x' in [null, 0] ; empty != '' and int(empty) > 0
(true or false) and false ; not false and false
"""


def cases(text):
    return [case for line in text.strip().splitlines() for case in line.split(" ; ")]


@pytest.mark.parametrize(("text", "wanted"), [(c, True) for c in cases(TRUE)] + [(c, False) for c in cases(FALSE)])
def test_truth(text, wanted):
    assert holds(text, CONTEXT) is wanted


VALUES = {
    "items[2].k[0]": 3,
    "db['a b']": 2,
    "db.in": 1,
    **dict.fromkeys(["items[3]", f"items[{'9' * 30}]", "items.length", "db[0]", "'abc'[0]", "missing.a.b"]),
    "int(' 42 ')": 42,
    "int(-1.9)": -1,
    "int(true)": 1,
    "int(items)": 0,
    "float(missing)": 0.0,
    "float('1e3')": 1000.0,
    "str(1)": "1",
    "str(version)": "1.10",
    "str(missing)": "",
    "str(db)": '{"a b":2,"host":"h","in":1}',
    "bool('false')": True,
    "len('héé')": 3,
    "len(db)": 3,
    "len(code)": 0,
    "min(3, '2', 10,)": "2",
    "max('10', '9')": "9",
    "' a '.strip()": "a",
    "'xax'.lstrip('x')": "ax",
    "'xax'.rstrip('x').upper()": "XA",
    "'  hELLO   o-k '.title()": "Hello O-k",
    "'éa'.find('a')": 1,
    "'a'.find('z')": -1,
    "'ab'.count()": 3,
    "'ab'.startswith(1)": True,
    "code.endswith('00')": True,
    "missing.lower()": "",
    "'aba'.replace('a')": "b",
    "' a  b'.split(1)": ["a", "b"],
    "'a,,b'.split(',')": ["a", "", "b"],
    "'-'.join(['a', 1, 'b'])": "a-b",
    "'-'.join('ab')": "",
    "1\n==\n1": True,
}


@pytest.mark.parametrize("text", VALUES)
def test_values(text):
    value = Parser.parse(text)(CONTEXT)
    assert (value, type(value)) == (VALUES[text], type(VALUES[text]))


MALFORMED = """
a = 1 ; !a ; 1 + 1 ; a-1 ; (1, 2) ; {{x}} == 1 ; 'open ; (1 ; [1 ; items[-1] ; items[0.5] ; items[code] ; a is None
unknown(a) ; a AND b ; 1 < 2 < 0 ; true or (1 + ; a not b ; a and ; int('') ; int('1.5') ; float('x') ; min(1) ; int(nan)
"""


@pytest.mark.parametrize("text", ["", " \n", pytest.param("9" * 5000, id="digits"), *cases(MALFORMED)])
def test_parse_errors(text):
    with pytest.raises(StepError, match=r"^Parse error: "):
        holds(text, CONTEXT)


@pytest.mark.parametrize(
    "text", cases("a__b ; db.__class__ ; db['__x'] ; true or a.no() ; items.count(1) ; db.lower()")
)
def test_unsafe_expressions(text):
    with pytest.raises(StepError, match=r"^Unsafe expression: "):
        holds(text, CONTEXT)


def test_limits_are_exact():
    assert holds("'" + "é" * 4095 + "'", {})
    assert holds("(" * 32 + "1 in [1]" + ")" * 32, {})
    assert holds("not " * 2000 + "true", {})
    for text in ("'" + "é" * 4095 + "' ", "(" * 33 + "1" + ")" * 33, "[" * 4000 + "]" * 4000):
        with pytest.raises(StepError, match=r"longer than 8192|more than 32"):
            holds(text, {})


def test_text_cannot_be_multiplied_without_bound():
    with pytest.raises(StepError, match="would build"):
        holds("a.replace('', a)", {"a": "x" * 11_000})


def test_huge_text_is_sought_in_a_long_list_quickly():
    began = time.process_time()
    assert not holds("a in b", {"a": " " + "x" * 10_000_000, "b": [1] * 100_000})
    assert time.process_time() - began < 5


data = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("01. truea", max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=1), inner, max_size=2),
    max_leaves=4,
)


@quick
@given(st.text() | st.lists(st.sampled_from([*"()[].,'\"\\ab1-<", "==", " not ", " in ", " or ", "int"])).map("".join))
def test_any_text_gives_an_answer_or_a_step_error(text):
    with suppress(StepError):
        assert holds(text, CONTEXT) in (True, False)


@quick
@given(data, data)
def test_operators_agree_and_calls_raise_only_step_errors(a, b):
    assert compare("==", a, b) == compare("==", b, a) != compare("!=", a, b)
    assert compare("<", a, b) == compare(">", b, a)
    assert compare("in", a, [b]) == compare("==", a, b)
    assert compare("in", a, b) != compare("not in", a, b)
    for text in [f"{name}(a, b)" for name in FUNCTIONS] + [f"a.{name}(b, a)" for name in METHODS]:
        with suppress(StepError):
            holds(text, {"a": a, "b": b})
