"""Keeps the failures on nodes in a ConfigMap, for the next leader and for `gangop status`."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime

from gangop.api import names
from gangop.backoff import Backoff
from gangop.kube.client import ApiError, Client
from gangop.kube.resources import CONFIG_MAPS, Json
from gangop.operator.queue.suspect_tracker import SuspectTracker
from gangop.planning.scheduling.suspect_nodes import MEMORY, Evidence, Suspect, remembered

logger = logging.getLogger(__name__)

RECORD = "gangop-nodes"
BACKOFF = Backoff(1, 300)
# Sets are planned without the record, if it takes longer than this to read.
LONGEST_READ_SECONDS = 2.0
# A large record is written less often, so that crash loops do not fill etcd's history.
ENTRIES_PER_SECOND = 30
_LONGEST_NAME = 253


def suspects_in(stored: Json | None, now: datetime) -> list[Suspect]:
    rows = _rows(stored, "suspects", 2)
    return [Suspect(node, until) for until, (node,) in rows if now < until < now + 2 * MEMORY]


def _evidence_in(stored: Json | None) -> list[Evidence]:
    return [Evidence(at, *rest) for at, rest in _rows(stored, "failures", 4)]


def _rows(stored: Json | None, key: str, width: int) -> Iterator[tuple[datetime, Sequence[str]]]:
    """Each line has a time and some names. One that is damaged is left out."""
    for line in ((stored or {}).get("data") or {}).get(key, "").splitlines():
        with contextlib.suppress(ValueError):
            first, *rest = line.split()
            moment, is_whole = datetime.fromisoformat(first), len(rest) == width - 1
            if moment.tzinfo and is_whole and max(map(len, rest)) <= _LONGEST_NAME:
                yield moment, rest


def _text(rows: Iterable[Sequence[str]]) -> str:
    return "".join(" ".join(row) + "\n" for row in rows)


class SuspectRecord:
    def __init__(
        self, client: Client, namespace: str, tracker: SuspectTracker, clock: Callable[[], datetime]
    ) -> None:
        self._client, self._namespace = client, namespace
        self._tracker, self._clock = tracker, clock
        self._stored: Json | None = None
        self._first_read = asyncio.Event()

    async def recalled(self) -> None:
        """Waits until the last leader's record is known, but not for long."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._first_read.wait(), LONGEST_READ_SECONDS)

    async def keep(self) -> None:
        tracker, due, failures = self._tracker, asyncio.Event(), 0
        tracker.on_change = due.set
        while True:
            due.clear()
            try:
                await self._sync(must_read=bool(failures) or not self._first_read.is_set())
            except ApiError as error:
                logger.warning("Cannot keep the record of suspect nodes: %s", error)
                failures += 1
                self._first_read.set()
                await asyncio.sleep(BACKOFF.seconds(failures))
                continue
            failures = 0
            await asyncio.sleep(len(tracker.evidence) / ENTRIES_PER_SECOND)
            end = tracker.fades_at
            seconds = (end - self._clock()).total_seconds() if end else None
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(due.wait(), seconds)

    async def _sync(self, must_read: bool) -> None:
        """It reads before it writes, as an operator for other namespaces may share the record."""
        if must_read or self._is_behind():
            self._stored = await self._client.get(CONFIG_MAPS, self._namespace, RECORD)
            self._tracker.recall(_evidence_in(self._stored))
            self._first_read.set()
        if self._is_behind():
            tracker = self._tracker
            failures = ((e.at.isoformat(), e.node, e.gang, e.program) for e in tracker.evidence)
            suspects = ((each.until.isoformat(), each.node) for each in tracker.suspects)
            data = {"failures": _text(failures), "suspects": _text(suspects)}
            body = CONFIG_MAPS.manifest(RECORD, self._namespace, data=data)
            body["metadata"]["labels"] = {names.MANAGED_BY: names.MANAGER}
            await self._client.apply(CONFIG_MAPS.path(self._namespace, RECORD), body, "gangop")
            self._stored = body

    def _is_behind(self) -> bool:
        """What has merely faded needs no write, as each reader leaves that out."""
        tracker, now = self._tracker, self._clock()
        tracker.refresh()
        known = remembered(_evidence_in(self._stored), now), suspects_in(self._stored, now)
        return known != (tracker.evidence, tracker.suspects)
