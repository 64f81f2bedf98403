"""Remembers which creations the API server refused, and knows when each is worth another try.

Losing this memory costs one early try and no more.
"""

from collections.abc import Hashable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from gangop.backoff import Backoff
from gangop.operator.cache.parsing import Quota
from gangop.planning.model.records import CliqueSet, Pod
from gangop.planning.model.snapshot import Refusal

BACKOFF = Backoff(1, 30)
# A change in headroom brings the next try. This only covers quota that came and went unseen.
QUOTA_RETRY = timedelta(minutes=5)


@dataclass
class _Entry:
    owner: CliqueSet
    refusal: Refusal
    tries: int
    quotas: Sequence[Quota] | None
    """For a refusal by a quota: how they all stood before the try."""

    def current(self, quotas: Sequence[Quota], now: datetime) -> Refusal:
        return replace(self.refusal, retry_at=now) if self.has_more_quota(quotas) else self.refusal

    def has_more_quota(self, quotas: Sequence[Quota]) -> bool:
        """Whether a quota has grown since before the try. Undoing the try does not count."""
        now = {quota.uid: quota for quota in quotas}
        for before in self.quotas or ():
            after = now.get(before.uid)
            if after is None or after.scope != before.scope:
                return True
            for resource, headroom in before.headroom.items():
                if resource not in after.headroom or after.headroom[resource] > headroom:
                    return True
        return False


class Refusals:
    def __init__(self) -> None:
        self._by_set: dict[str, dict[Hashable, _Entry]] = {}
        self._checked: dict[str, dict[Hashable, Pod | None]] = {}

    def refused(
        self,
        owner: CliqueSet,
        key: Hashable,
        pod: str,
        message: str,
        answer: str,
        now: datetime,
        quotas: Sequence[Quota] | None = None,
    ) -> None:
        entries = self._by_set.setdefault(owner.uid, {})
        tries = entries[key].tries + 1 if key in entries else 1
        retry_at = now + (QUOTA_RETRY if quotas else BACKOFF.after(tries))
        refusal = Refusal(pod=pod, message=message, answer=answer, retry_at=retry_at)
        entries[key] = _Entry(owner, refusal, tries, quotas)

    def passed(
        self, owner: CliqueSet, key: Hashable, *, remember: bool = False, sample: Pod | None = None
    ) -> None:
        self._by_set.get(owner.uid, {}).pop(key, None)
        if remember:
            self._checked.setdefault(owner.uid, {})[key] = sample

    def of(
        self, linked_sets: Sequence[CliqueSet], quotas: Sequence[Quota], now: datetime
    ) -> dict[Hashable, Refusal]:
        entries = (e for owner in linked_sets for e in self._by_set.get(owner.uid, {}).items())
        return {key: entry.current(quotas, now) for key, entry in entries}

    def dry_runs(self, owners: Sequence[CliqueSet]) -> dict[Hashable, Pod | None]:
        return {k: pod for owner in owners for k, pod in self._checked.get(owner.uid, {}).items()}

    def with_more_quota(self, namespace: str, quotas: Sequence[Quota]) -> Iterator[CliqueSet]:
        """Sets whose refusal by a quota may no longer hold, oldest first."""
        entries = (entry for own in self._by_set.values() for entry in own.values())
        local = (entry for entry in entries if entry.owner.namespace == namespace)
        owners = {entry.owner.uid: entry.owner for entry in local if entry.has_more_quota(quotas)}
        return iter(sorted(owners.values(), key=lambda owner: owner.seniority))

    def is_still_short(self, owner: CliqueSet, quotas: Sequence[Quota]) -> bool:
        """Whether a quota has refused some of its pods with as much headroom as there is now."""
        entries = self._by_set.get(owner.uid, {}).values()
        return any(entry.quotas and not entry.has_more_quota(quotas) for entry in entries)

    def keep_only(self, uid: str, keys: Set[Hashable]) -> None:
        entries = {key: entry for key, entry in self._by_set.pop(uid, {}).items() if key in keys}
        if entries:
            self._by_set[uid] = entries
        if checked := {k: pod for k, pod in self._checked.pop(uid, {}).items() if k in keys}:
            self._checked[uid] = checked
