"""A search ends, can be interrupted anywhere, and can be run again on a copy."""

import itertools

import pytest

from gangop.placement import fit, search
from gangop.placement.devices import DeviceClass
from gangop.placement.query import DomainConstraint, SearchItem
from gangop.placement.trial import Trial
from tests.placement.test_pod_rules import items_of, landed, occupant, zones
from tests.rule_builders import HOST, ZONE, apart, near, spread, term

CLIQUES = (3, "x", spread(term("x"))), (2, "y", near(term("x"))), (2, "z", apart(term("z")))


class OutOfTime(BaseException):
    pass


def interrupt(cluster, after):
    calls = itertools.count()

    def checkpoint():
        if next(calls) == after:
            raise OutOfTime

    cluster.catalog.checkpoint = checkpoint


def test_an_interruption_at_any_point_changes_no_later_answer():
    expected = landed(zones(4, 4), *CLIQUES)
    for after in itertools.count():
        cluster = zones(4, 4)
        interrupt(cluster, after)
        try:
            landed(cluster, *CLIQUES)
        except OutOfTime:
            assert landed(cluster.copy(), *CLIQUES) == landed(cluster, *CLIQUES) == expected
        else:
            break
    assert expected
    assert after > 50


def test_counting_goes_on_where_it_was_interrupted(monkeypatch):
    cluster, counted, capacity = zones(10), [], fit.capacity
    shape = items_of(cluster, (1, "x", {}))[0].shape
    monkeypatch.setattr(fit, "capacity", lambda *given: counted.append(1) or capacity(*given))
    interrupt(cluster, 6)
    with pytest.raises(OutOfTime):
        cluster.capacities(shape)
    cluster.put("other", "a9", occupant("y"))
    assert len(cluster.capacities(shape).by_node) == 9
    assert len(counted) == 11


def test_a_copy_and_its_original_do_not_change_each_other():
    cluster = zones(2, 2)
    cluster.put("first", "a0", occupant("z", apart(term("x"))))
    assert landed(cluster, (2, "x", {})) == ["bb"]
    copy = cluster.copy()
    cluster.put("first", None, None)
    cluster.put("second", "b0", occupant("y"))
    cluster.catalog.set_class("gpu", DeviceClass())
    copy.set_node("b1", None)
    assert landed(cluster, (3, "x", {})) == ["aab"]
    assert landed(copy, (1, "x", {})) == ["b"]
    assert not (landed(copy, (2, "x", {})) or copy.catalog.classes)


def test_a_long_chain_of_constraints_needs_no_deep_recursion():
    cluster = zones(20, gpus=100)
    shape = items_of(cluster, (1, "x", {}))[0].shape
    links = [DomainConstraint(index, "zone", ZONE) for index in range(1201)]
    items = [SearchItem(shape, 1, pair) for pair in itertools.pairwise(links)]
    assert search.place(Trial(cluster), items)


def test_even_a_search_without_a_dead_end_has_a_limit(monkeypatch):
    cluster = zones(100)
    shape = items_of(cluster, (1, "x", {}))[0].shape
    items = [SearchItem(shape, 1, (DomainConstraint(i, "host", HOST),)) for i in range(50)]
    assert search.place(Trial(cluster), items)
    monkeypatch.setattr(search, "MOST_WORK", 1000)
    assert search.place(Trial(cluster), items) is None
