"""CEL's answers, and the bound on its cost."""

import tracemalloc

import pytest

from gangop.placement.cel.selecting import TOO_COSTLY, judge
from gangop.placement.slices import read_slice
from tests.placement.selector_cases import ANSWERS, DEVICE, DRIVER, LATER, NESTED


def verdict(selector, **attributes):
    raw = DEVICE | {"attributes": DEVICE["attributes"] | attributes}
    (device,) = read_slice({"driver": DRIVER, "pool": {"name": "p"}, "devices": [raw]}).devices
    return judge(selector, DRIVER, device.properties)


@pytest.mark.parametrize(("selector", "expected"), (ANSWERS | LATER).items())
def test_a_selector_gives_the_answer_that_kubernetes_gives(selector, expected):
    found = verdict(selector)
    assert (found.selects, bool(found.fault)) == (bool(expected), expected is None), found


def test_an_answer_is_not_reused_for_a_device_that_differs_in_an_unnamed_attribute():
    own = f"device.attributes['{DRIVER}']"
    for selector in (f"{own}['uu' + 'id'] == 'b'", f"{own}.exists(k, {own}[k] == 'b')"):
        assert [verdict(selector, uuid={"string": u}).selects for u in "ab"] == [False, True]


def doubled(seed, step, use):
    return f"cel.bind(x, {seed}, " + f"cel.bind(x, {step}, " * 40 + use + ")" * 41


COSTLY = {
    "nested loops": NESTED,
    "loops that absorb errors": NESTED.replace("true", "1 / 0 == 1"),
    "a doubled string": doubled("'ab'", "x + x", "size(x) > 0"),
    "a doubled list": doubled("[1]", "x + x", "size(x) > 0"),
    "a tree that shares its halves": doubled("[1]", "[x, x]", "x == x"),
    "a flattened tree": doubled("[1]", "[x, x]", "x.flatten(99).size() > 0"),
    "a squared string": doubled("'aaaa'", "x.replace('a', x)", "x == ''"),
    "a long separator": f"lists.range(4000).map(x, '').join('{'a' * 9000}') == ''",
    "a range": "lists.range(9999999999).size() > 0",
    "sets": "cel.bind(x, lists.range(999), sets.equivalent(x, x))",
    "repeats": f"'a'.matches('{'a{1000}' * 1000}')",
    "Unicode classes": "'a'.matches(r'(?i)" + r"\pL" * 3000 + "')",
    "a search that starts over": f"'{'a' * 9000}'.findAll('a*b|a').size() > 0",
    "brackets": "(" * 1000 + "true" + ")" * 1000,
    "a long sum": "+".join("1" * 1900) + " > 0",
    "tokens": "[" + "1," * 5000 + "].size() > 0",
}


@pytest.mark.parametrize("selector", COSTLY.values(), ids=COSTLY)
def test_a_costly_selector_is_stopped_before_it_takes_much_memory(selector):
    tracemalloc.start()
    try:
        assert verdict(selector).fault == TOO_COSTLY
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


def test_the_longest_selectors_that_people_write_are_within_the_bound():
    ids = [f"GPU-{number:036}" for number in range(110)]
    uuid = f"device.attributes['{DRIVER}'].uuid"
    chain = " || ".join(f"{uuid} == '{each}'" for each in ids)
    for selector in (chain, f"{uuid} in {ids}", f"{uuid}.matches('^({'|'.join(ids)})$')"):
        assert verdict(selector, uuid={"string": ids[-1]})[::2] == (True, None)


def test_a_pattern_that_would_backtrack_does_not():
    assert verdict(f"'{'a' * 60}!'.matches('^(a+)+$')")[::2] == (False, None)


@pytest.mark.parametrize("selector", ["", "1 +", "'open", "a.", "[1 2]", r"'\xzz'"])
def test_what_is_not_cel_selects_nothing(selector):
    assert not verdict(selector).selects
