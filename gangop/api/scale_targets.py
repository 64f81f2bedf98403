"""PodClique and PodCliqueScalingGroup: the scale targets inside one set replica."""

from gangop.api.podcliqueset import Minimum, Replicas
from gangop.api.schema import Model, checked, rule


class ScaleSpec(Model):
    model_config = checked(
        rule(
            "self.replicas == 0 || self.replicas >= self.minAvailable",
            "replicas is below minAvailable: scale to at least minAvailable, or to 0 for idle",
            field="replicas",
            detail="""'replicas %d is below minAvailable %d: scale to at least %d, or to 0 for idle'
            .format([self.replicas, self.minAvailable, self.minAvailable])""",
        )
    )

    replicas: Replicas
    """The scale, and the one field here that you may change. 0 means idle."""
    min_available: Minimum
    """The smallest scale above 0, from the set's template."""
    template_replicas: Replicas
    """The template's replicas when last seen. When that changes, it overrides the scale."""


class ScaleStatus(Model):
    observed_generation: int | None = None
    """The generation that this status describes."""
    accepted_replicas: Replicas | None = None
    """The last scale that was accepted. It stays in effect while spec.replicas is refused."""
    replicas: int = 0
    """Live pods of a clique, or replicas of a group that have a live pod."""
    scheduled_replicas: int = 0
    """Bound pods of a clique, or replicas of a group whose minimum is bound."""
    updated_replicas: int = 0
    """Pods or group replicas that have the current template."""


class PodCliqueStatus(ScaleStatus):
    ready_replicas: int = 0
    """Pods that are ready."""
    schedule_gated_replicas: int = 0
    """Pods that have a scheduling gate."""
    hpa_pod_selector: str | None = None
    """Selects the clique's pods."""


class PodCliqueScalingGroupStatus(ScaleStatus):
    available_replicas: int = 0
    """Group replicas whose minimum is ready."""
    replica_indices: list[int] | None = None
    """The indices of the group's replicas. Absent unless a scale-in has left gaps."""
    selector: str | None = None
    """Selects one pod of each group replica, so that an autoscaler counts in replicas."""


class PodClique(Model):
    """The scale and the counts of a standalone clique in one replica of a PodCliqueSet."""

    spec: ScaleSpec
    """The number of pods."""
    status: PodCliqueStatus | None = None
    """What gangop last saw."""


class PodCliqueScalingGroup(Model):
    """The scale and the counts of a scaling group in one replica of a PodCliqueSet."""

    spec: ScaleSpec
    """The number of group replicas."""
    status: PodCliqueScalingGroupStatus | None = None
    """What gangop last saw."""
