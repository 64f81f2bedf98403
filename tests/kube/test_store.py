import pytest

from gangop.kube.store import Store


def raw(version, uid="u1", name="x"):
    return {"metadata": {"name": name, "uid": uid, "resourceVersion": str(version)}}


@pytest.fixture
def store():
    def parse(body, _):
        assert body["metadata"]["name"] != "broken"
        return body["metadata"]["uid"], int(body["metadata"]["resourceVersion"])

    return Store(parse, {"uid": lambda record: [record[0]]})


def test_a_lagging_watch_does_not_undo_our_write(store):
    store.observed(raw(10))
    store.watched("ADDED", raw(9))
    assert list(store) == [("u1", 10)]


def test_a_late_answer_does_not_bring_back_what_the_watch_saw_go(store):
    store.watched("ADDED", raw(5))
    store.watched("DELETED", raw(6))
    store.observed(raw(5))
    assert list(store) == []


def test_a_lagging_watch_does_not_bring_back_what_we_deleted(store):
    store.observed(raw(5))
    store.deleted("", "x", "u1")
    store.watched("ADDED", raw(5))
    assert list(store) == store.find("uid", "u1") == []


def test_the_deletion_of_a_predecessor_leaves_its_namesake(store):
    store.observed(raw(9, "u2"))
    store.watched("DELETED", raw(7, "u1"))
    store.deleted("", "x", "u1")
    assert store.find("uid", "u2") == [("u2", 9)]


def test_a_sweep_spares_what_changed_during_the_read(store):
    store.listed(raw(1, "gone", "a"))
    store.listed(raw(2, "old", "b"))
    missing = store.versions()
    store.observed(raw(3, "new", "b"))
    store.sweep(missing)
    assert list(store) == [("new", 3)]


def test_an_unreadable_object_hurts_no_other(store):
    store.watched("ADDED", raw(1, name="broken"))
    store.watched("ADDED", raw(2))
    assert list(store) == [("u1", 2)]
