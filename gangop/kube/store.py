"""Compact records of one kind, which go back in time only if the cluster does.

Three sources feed a store: the watch, the answers to our own writes, and live reads. They arrive
in any order, so each is ranked by resourceVersion. A caller therefore sees its own writes at once.
"""

import logging
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from immutables import Map

from gangop.kube.resources import Json

logger = logging.getLogger(__name__)

T = TypeVar("T")
Key = tuple[str, str]  # namespace, name


class _Entry(NamedTuple, Generic[T]):
    uid: str
    version: int
    record: T


def key_of(raw: Json) -> Key:
    return raw["metadata"].get("namespace", ""), raw["metadata"]["name"]


class Store(Generic[T]):
    def __init__(
        self,
        parse: Callable[[Json, T | None], T],
        indexes: Mapping[str, Callable[[T], Iterable[Hashable]]] | None = None,
        namespaces: Container[str] | None = None,
        keeps: Callable[[Json], bool] | None = None,
    ) -> None:
        """`parse` also gets the object's previous record, to reuse what has not changed.

        An object that `keeps` rejects leaves no trace, so only a watch may feed such a store.
        """
        self._parse, self._namespaces, self._keeps = parse, namespaces, keeps
        self._readers: list[Callable[[Json], None]] = []
        self._indexers = indexes or {}
        self._indexes: dict[str, dict[Hashable, set[Key]]] = {name: {} for name in self._indexers}
        self._entries: dict[Key, _Entry[T]] = {}
        self.records: Map[Key, T] = Map()
        """Each change makes a new map, so another thread can keep one as it is."""
        self._listeners: list[Callable[[T | None, T | None], None]] = []
        self._watched_to = 0
        # Objects known to be gone, whose older events the watch has yet to deliver.
        self._gone: set[str] = set()

    def on_change(self, listener: Callable[[T | None, T | None], None]) -> None:
        self._listeners.append(listener)

    def on_read(self, reader: Callable[[Json], None]) -> None:
        """The reader sees each version of an object whole, before it is stored."""
        self._readers.append(reader)

    def get(self, namespace: str, name: str) -> T | None:
        entry = self._entries.get((namespace, name))
        return entry.record if entry else None

    def __iter__(self) -> Iterator[T]:
        return (entry.record for entry in self._entries.values())

    def find(self, index: str, value: Hashable) -> list[T]:
        return [self._entries[key].record for key in self._indexes[index].get(value, ())]

    def values(self, index: str) -> list[Any]:
        return list(self._indexes[index])

    def count(self, index: str, value: Hashable) -> int:
        return len(self._indexes[index].get(value, ()))

    def version(self, namespace: str, name: str) -> int:
        entry = self._entries.get((namespace, name))
        return entry.version if entry else 0

    def versions(self, index: str | None = None, value: Hashable = None) -> dict[Key, int]:
        """What is known before a live read, to be passed to `sweep` after it."""
        keys = self._entries if index is None else self._indexes[index].get(value, ())
        return {key: self._entries[key].version for key in keys}

    def detector(self) -> Callable[[Json], bool]:
        """Tells whether a page of a list that begins after this call has gone back in time."""
        known, gone = self.versions(), set(self._gone)
        latest = max(self._watched_to, max(known.values(), default=0))

        def is_older(raw: Json) -> bool:
            meta = raw["metadata"]
            return meta["uid"] in gone or int(meta["resourceVersion"]) < known.get(key_of(raw), 0)

        # A restore may raise the cluster's version, but it leaves those of the objects.
        return lambda page: (
            int(page["metadata"]["resourceVersion"]) < latest or any(map(is_older, page["items"]))
        )

    def rewind(self) -> None:
        """Lets the next list replace every record. Until then, nothing looks deleted."""
        self._entries = {key: entry._replace(version=0) for key, entry in self._entries.items()}
        self._watched_to, self._gone = 0, set()

    def watched(self, event_type: str, raw: Json) -> None:
        meta = raw["metadata"]
        self._watched_to = int(meta["resourceVersion"])
        if event_type == "DELETED":
            self._gone.discard(meta["uid"])
            entry = self._entries.get(key_of(raw))
            if entry and entry.uid == meta["uid"]:
                self._set(key_of(raw), None)
        elif event_type != "BOOKMARK":
            self.listed(raw)

    def observed(self, raw: Json) -> None:
        """Takes the answer to a write or a read, unless the watch is already past it."""
        if int(raw["metadata"]["resourceVersion"]) > self._watched_to:
            self.listed(raw)

    def listed(self, raw: Json) -> None:
        meta, key = raw["metadata"], key_of(raw)
        version, entry = int(meta["resourceVersion"]), self._entries.get(key)
        if meta["uid"] in self._gone or (entry and entry.version >= version):
            return
        if self._namespaces and key[0] not in self._namespaces:
            return
        # After a rewind, one generation can stand for two specs.
        is_same = entry and entry.version and entry.uid == meta["uid"]
        try:
            if self._keeps and not self._keeps(raw):
                self._set(key, None)
                return
            record = self._parse(raw, entry.record if entry and is_same else None)
            for reader in self._readers:
                reader(raw)
        except Exception:  # One unreadable object must not stop the watch for all the others.
            logger.exception("Cannot read %s/%s", *key)
            return
        self._set(key, _Entry(meta["uid"], version, record))

    def deleted(self, namespace: str, name: str, uid: str) -> None:
        entry = self._entries.get((namespace, name))
        if entry and entry.uid == uid:
            self._gone.add(uid)
            self._set((namespace, name), None)

    def sweep(self, missing: Mapping[Key, int]) -> None:
        """Drops what a live read did not find, unless it has changed since the read began."""
        for key, version in missing.items():
            entry = self._entries.get(key)
            if entry and entry.version == version:
                self.deleted(*key, entry.uid)

    def restart(self, version: int, uids: set[str]) -> None:
        """Notes that the watch starts anew, from a full list that held these objects."""
        self._watched_to = version
        self._gone &= uids

    def _set(self, key: Key, entry: _Entry[T] | None) -> None:
        previous = self._entries.pop(key, None)
        if entry:
            self._entries[key] = entry
            self.records = self.records.set(key, entry.record)
        elif previous:
            self.records = self.records.delete(key)
        old, new = previous.record if previous else None, entry.record if entry else None
        if old == new:
            return
        for name, indexer in self._indexers.items():
            before, after = () if old is None else indexer(old), () if new is None else indexer(new)
            if before == after:
                continue
            index = self._indexes[name]
            for value in set(before):
                index[value].discard(key)
                if not index[value]:
                    del index[value]
            for value in after:
                index.setdefault(value, set()).add(key)
        for listener in self._listeners:
            listener(old, new)
