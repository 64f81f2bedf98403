"""Folds a JobSet's failurePolicy, and each Job's retries and podFailurePolicy, into `recovery`.

A Job retries single pods, and only then does the JobSet restart them all. A set does one or the
other: it restarts whole if the JobSet ever would, and otherwise retries as the Jobs do.
"""

from collections.abc import Collection, Iterator, Sequence

import re2

from gangop.api.schema import Json
from gangop.manifests.converting import runs, shapes
from gangop.manifests.converting.draft import Draft
from gangop.manifests.converting.replicated_jobs import ReplicatedJob
from gangop.manifests.converting.shapes import TEXT, choice, count, fields, list_of
from gangop.manifests.documents import Path, entries

_PATH: Path = ("spec", "failurePolicy")
_PATTERNS = "onJobFailureMessagePatterns"
_ACTIONS = {
    "FailJobSet": "Fail",
    "RestartJobSet": "Restart",
    "RestartJobSetAndIgnoreMaxRestarts": "Ignore",
    "RestartJob": "Restart",
    "RestartJobAndIgnoreMaxRestarts": "Ignore",
}
# What the Job controller gives as the reason and the message of a Job's failure.
_OUT_OF_RETRIES = "BackoffLimitExceeded", "Job has reached the specified backoff limit"
_FAILED_INDEXES = "FailedIndexes", "Job has failed indexes"
_OUT_OF_TIME = "DeadlineExceeded", "Job was active longer than specified deadline"
_BY_RULE = "PodFailurePolicy"

_RULE = fields(
    "action",
    name=TEXT,
    action=shapes.required_choice(*_ACTIONS),
    onJobFailureReasons=list_of(TEXT),
    onJobFailureMessagePatterns=list_of(TEXT),
    targetReplicatedJobs=list_of(TEXT),
)
SCHEMA = fields(
    maxRestarts=count(0),
    restartStrategy=choice("Recreate", "BlockingRecreate", "InPlaceRestart"),
    rules=list_of(_RULE, default=[]),
)


class Failures:
    def __init__(self, draft: Draft, policy: Json) -> None:
        self._draft, self._policy = draft, policy
        self._matched = set[str]()
        is_free = any(_ACTIONS[rule["action"]] == "Ignore" for rule in policy["rules"])
        self._is_in_place = policy["restartStrategy"] == "InPlaceRestart"
        self.restarts_whole = bool(policy["maxRestarts"] or is_free or self._is_in_place)

    def is_deadline_final(self, job: ReplicatedJob) -> bool:
        action = self._action(job, *_OUT_OF_TIME)
        return action == "Fail" or (action == "Restart" and not self._policy["maxRestarts"])

    def recovery(self, jobs: Sequence[ReplicatedJob], awaited: Collection[str]) -> Json:
        """`awaited` names the jobs that others start after."""
        rules = {job.name: list(self._rules(job, job.name in awaited)) for job in jobs}
        self._tell_of_losses(jobs)
        retried = [job for job in jobs if _retries(job) or _ignores_some(job)]
        if self.restarts_whole or not retried:
            for job in () if self._is_in_place else retried:
                self._draft.warn(
                    job.path_of("backoffLimit" if _retries(job) else "podFailurePolicy"),
                    "lets the Job retry single pods before the JobSet acts. In the set, a pod's "
                    "first failure counts as the Job's. Set backoffLimit to 0, and maxRestarts to "
                    "the failures that you would allow.",
                )
            return {"maxRestarts": self._policy["maxRestarts"]} | runs.joined(rules, "Restart")
        most = max(map(_retries, retried))
        is_shared = sum(job.replicas for job in retried if _retries(job)) > 1
        for job in retried:
            if is_shared and _retries(job):
                words = f"becomes a maxRestarts of {most}, which all the Jobs share."
                self._draft.warn(job.path_of("backoffLimit"), words)
            if job.spec.get("podReplacementPolicy") == "Failed":
                words = "is dropped: a pod is replaced while it is still terminating."
                self._draft.warn(job.path_of("podReplacementPolicy"), words)
        return {"onMemberLoss": "ReplacePod", "maxRestarts": most} | runs.joined(rules, "Ignore")

    def _action(self, job: ReplicatedJob, reason: str, message: str) -> str:
        """What the failure of a Job costs."""
        for rule in self._policy["rules"]:
            patterns = rule.get(_PATTERNS) or ()
            found = {pattern for pattern in patterns if _matches(pattern, message)}
            self._matched |= found
            is_target = job.name in (rule.get("targetReplicatedJobs") or [job.name])
            is_reason = reason in (rule.get("onJobFailureReasons") or [reason])
            if is_target and is_reason and (found or not patterns):
                return _ACTIONS[rule["action"]] if self.restarts_whole else "Fail"
        return "Restart" if self.restarts_whole else "Fail"

    def _rules(self, job: ReplicatedJob, is_awaited: bool) -> Iterator[Json]:
        cause = _FAILED_INDEXES if "backoffLimitPerIndex" in job.spec else _OUT_OF_RETRIES
        spent = self._action(job, *cause)
        counted = "Restart" if _retries(job) and not self.restarts_whole else spent
        actions = {"Ignore": "Ignore", "Count": counted, "FailIndex": spent}
        pod = f"{self._draft.source.namespace('default')}/{self._draft.name}-{job.name}-0-0"
        for index, rule in entries(job.spec, "podFailurePolicy", "rules"):
            ending, action = f"matching FailJob rule at index {index}", actions.get(rule["action"])
            if exits := rule.get("onExitCodes"):
                name = exits.get("containerName")
                said = f"Container {name or job.spec['template']['spec']['containers'][0]['name']}"
                codes: dict[str, list[int]] = {}
                for code in runs.EXIT_CODES:
                    if (code in exits["values"]) == (exits["operator"] == "In"):
                        message = f"{said} for pod {pod} failed with exit code {code} {ending}"
                        cost = action or self._action(job, _BY_RULE, message)
                        codes.setdefault(cost, []).append(code)
                only = {"containers": [name]} if name else {}
                yield from (only | {"exitCodes": c, "action": cost} for cost, c in codes.items())
            for position, condition in entries(rule, "onPodConditions"):
                if condition["status"] == "True":
                    message = f"Pod {pod} has condition {condition['type']} {ending}"
                    cost = action or self._action(job, _BY_RULE, message)
                    yield {"podConditions": [condition["type"]], "action": cost}
                else:
                    path = job.path_of(
                        "podFailurePolicy", "rules", index, "onPodConditions", position
                    )
                    self._draft.warn(path, "is dropped, as rules match only true conditions.")
        yield from runs.last_rule(counted, job.spec["template"]["spec"], is_awaited=is_awaited)

    def _tell_of_losses(self, jobs: Sequence[ReplicatedJob]) -> None:
        if self._is_in_place:
            words = "is dropped: a restart makes new pods. Remove the agent, which needs a JobSet."
            self._draft.warn((*_PATH, "restartStrategy"), words)
        for index, rule in enumerate(self._policy["rules"]):
            path = (*_PATH, "rules", index)
            if "JobSet" not in rule["action"]:
                self._draft.warn((*path, "action"), "restarts all the jobs, and not just the one.")
            for position, pattern in enumerate(rule.get(_PATTERNS, ())):
                if pattern not in self._matched:
                    words = "is dropped, as it matches no failure that convert can foresee."
                    self._draft.warn((*path, _PATTERNS, position), words)
        for job in jobs:
            if "backoffLimitPerIndex" in job.spec:
                words = "counts for the whole Job, and the first index to fail stops the others."
                self._draft.warn(job.path_of("backoffLimitPerIndex"), words)


def _retries(job: ReplicatedJob) -> int:
    return int(
        job.spec["backoffLimitPerIndex" if "backoffLimitPerIndex" in job.spec else "backoffLimit"]
    )


def _ignores_some(job: ReplicatedJob) -> bool:
    rules = entries(job.spec, "podFailurePolicy", "rules")
    return any(rule["action"] == "Ignore" for _, rule in rules)


def _matches(pattern: str, message: str) -> bool:
    """As in JobSet, a pattern that is not valid matches nothing."""
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.search(pattern, message, options) is not None
    except re2.error:
        return False
