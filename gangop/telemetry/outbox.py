"""Which spans have yet to be sent.

A new leader makes the spans again from the PodGangs. The record tells it which of those are out
already, and which traces still lack a root although their PodGang has moved on.
"""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from itertools import islice

from pydantic import ValidationError

from gangop.api.schema import Model
from gangop.kube.store import Store
from gangop.planning.model.records import CliqueSet, StoredGang
from gangop.telemetry import spans
from gangop.telemetry.spans import Span

# A milestone is stored at most this long after the time that it states. No span can turn up with
# an earlier end, so the record need not list older ones.
SLACK = timedelta(minutes=2)
BATCH, MOST_WAITING = 512, 20_000
# A ConfigMap holds 1 MiB.
MOST_SENT, MOST_OPEN = 10_000, 500


class Record(Model):
    since: datetime
    """All that ended before this is done with."""
    sent: dict[str, int] = {}  # noqa: RUF012
    """By span id, the second in which it ended."""
    open: list[Span] = []  # noqa: RUF012


class Outbox:
    def __init__(
        self,
        record: str | None,
        started: datetime,
        clock: Callable[[], datetime],
        gangs: Store[StoredGang],
        samples: Callable[[str], bool],
    ) -> None:
        try:
            known, self.unsaved = Record.model_validate_json(record or ""), False
        except ValidationError:
            known, self.unsaved = Record(since=started), True
        self.on_change: Callable[[], None] = lambda: None
        self._clock, self._gangs, self._samples = clock, gangs, samples
        self._since, self._sent = known.since, dict(known.sent)
        self._open = {span.trace: span for span in known.open}
        self._waiting: dict[str, Span] = {}
        # The ids of those that have failed alone, in the order of their next tries.
        self._suspects: dict[str, None] = {}
        self._batch_size, self._last_was_taken = BATCH, False

    def resume(self, sets: Sequence[CliqueSet]) -> None:
        earlier, self._open = self._open, {}
        for gang in self._gangs:
            self.on_gang(None, gang)
        for owner in sets:
            self.on_set(None, owner)
        ran = {spans.trace_of(gang) for gang in self._gangs if gang.has_run}
        owners = {owner.uid: owner for owner in sets}
        for trace in earlier.keys() - self._open.keys() - ran:
            span = earlier[trace]
            if span.name == spans.ROLLOUT:
                self._end_rollout(span, owners.get(str(span.attributes["k8s.podcliqueset.uid"])))
            else:
                self._add(span.ended(self._clock(), "ended before it ran, while gangop was down"))

    def on_gang(self, old: StoredGang | None, new: StoredGang | None) -> None:
        same = bool(old and new and spans.trace_of(old) == spans.trace_of(new))
        if old and (new is None or not same or new.spec.halt):
            self._end_early(old, new)
        if new and not (old and old.spec.last_failure == new.spec.last_failure):
            for span in spans.failures(new):
                self._add(span)
        if new is None or (old and same and old.has_run):
            return
        base = self._gangs.get(new.namespace, new.spec.base_gang or "")
        whole = spans.root(new, base)
        for span in spans.phases(new, whole):
            self._add(span)
        if whole.end:
            self._add(whole)
        elif not new.spec.halt and self._samples(whole.trace):
            self.unsaved |= whole.trace not in self._open
            self._open[whole.trace] = whole

    def _end_early(self, old: StoredGang, new: StoredGang | None) -> None:
        if whole := self._open.get(spans.trace_of(old)):
            fate = "superseded by a new attempt" if new and new.uid == old.uid else "deleted"
            fate = new.spec.halt.lower() if new and new.spec.halt else fate
            reason = (old.status and old.status.reason) or "no status"
            self._add(whole.ended(self._clock(), f"{fate} before it ran ({reason})"))

    def on_set(self, old: CliqueSet | None, new: CliqueSet | None) -> None:
        before, after = spans.rollout(old), spans.rollout(new)
        if before and not (after and after.trace == before.trace):
            self._end_rollout(before, new)
        if after and after.trace not in self._open and self._samples(after.trace):
            self._open[after.trace], self.unsaved = after, True
            self.on_change()

    def _end_rollout(self, span: Span, owner: CliqueSet | None) -> None:
        error = "deleted" if owner is None else "superseded" if owner.status.rollout else None
        gangs = self._gangs.find("owner", span.attributes["k8s.podcliqueset.uid"])
        self._add(spans.with_gangs(span, gangs).ended(self._clock(), error))

    def _add(self, span: Span) -> None:
        assert span.end
        if span.is_root:
            self._open.pop(span.trace, None)
        known = span.end < self._since or span.id in self._sent or span.id in self._waiting
        if not known and len(self._waiting) < MOST_WAITING and self._samples(span.trace):
            self._waiting[span.id] = span
            self.unsaved |= span.is_root
            self.on_change()

    def batch(self) -> list[Span]:
        """A span that has failed alone may be one that the collector refuses, so it goes last."""
        others = (span for key, span in self._waiting.items() if key not in self._suspects)
        suspect = [self._waiting[key] for key in islice(self._suspects, 1)]
        return list(islice(others, self._batch_size)) or suspect

    def mark_sent(self, batch: Sequence[Span]) -> None:
        self._finish(batch)
        self._batch_size, self._last_was_taken = min(self._batch_size * 2, BATCH), True

    def mark_failed(self, batch: Sequence[Span]) -> bool:
        """Returns whether the batch, a lone span, was given up.

        An exporter does not say whether the collector refused or was down. So a span is given up
        only when it fails alone for a second time, straight after others were taken.
        """
        is_up, self._last_was_taken = self._last_was_taken, False
        self._batch_size = max(len(batch) // 2, 1)
        if len(batch) > 1:
            return False
        key = batch[0].id
        if is_up and key in self._suspects:
            self._finish(batch)
            return True
        self._suspects.pop(key, None)
        self._suspects[key] = None
        return False

    def _finish(self, batch: Sequence[Span]) -> None:
        for span in batch:
            self._sent[span.id] = int((span.end or span.start).timestamp())
            del self._waiting[span.id]
            self._suspects.pop(span.id, None)
        self.unsaved = True

    def record(self) -> str:
        waiting = (span.end for span in self._waiting.values() if span.end)
        self._since = max(self._since, min([self._clock() - SLACK, *waiting]))
        if len(self._sent) > MOST_SENT:
            cut = sorted(self._sent.values())[-MOST_SENT - 1] + 1
            self._since = max(self._since, datetime.fromtimestamp(cut, self._since.tzinfo))
        self._sent = {k: end for k, end in self._sent.items() if end + 1 > self._since.timestamp()}
        # A root that is waiting may be for a PodGang that is gone, so it is kept as open.
        roots = [*(s for s in self._waiting.values() if s.is_root), *self._open.values()]
        kept = [
            span.model_copy(update={"links": dict(islice(span.links.items(), 2))})
            for span in roots[:MOST_OPEN]
        ]
        known = Record(since=self._since, sent=self._sent, open=kept)
        return known.model_dump_json(by_alias=True, exclude_none=True)
