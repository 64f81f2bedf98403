# Generated from gangop/api by `make crds`. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgangs.gangop.io
spec:
  group: gangop.io
  scope: Namespaced
  names:
    kind: PodGang
    listKind: PodGangList
    plural: podgangs
    singular: podgang
    shortNames:
    - gang
    categories:
    - gangop
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Min
      type: integer
      jsonPath: .status.minimumPods
    - name: Gated
      type: integer
      jsonPath: .status.gatedPods
    - name: Scheduled
      type: integer
      jsonPath: .status.scheduledPods
    - name: Ready
      type: integer
      jsonPath: .status.readyPods
    - name: Reason
      type: string
      jsonPath: .status.reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Attempt
      type: integer
      jsonPath: .spec.attempt
      priority: 1
    - name: Restarts
      type: integer
      jsonPath: .spec.restarts
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    schema:
      openAPIV3Schema:
        description: Pods that start all together or not at all. Only gangop writes it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What gangop has decided.
            properties:
              podCliqueSet:
                description: The set that the gang belongs to. Immutable.
                type: string
              setReplica:
                description: The replica of that set. Immutable.
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
              baseGang:
                description: For a scaled gang, the gang that is scheduled first when the set replica
                  starts.
                type: string
              attempt:
                description: The number of this attempt, from 1. Pods of earlier attempts are deleted.
                format: int32
                maximum: 2147483647
                minimum: 1
                type: integer
              attemptStartedAt:
                description: When this attempt began.
                format: date-time
                type: string
              replaces:
                description: Whether this attempt replaces one that was scheduled, and so waits for no
                  other gang.
                type: boolean
              setback:
                description: Why pods were taken back. Removed once their successors are bound.
                properties:
                  reason:
                    description: SchedulingTimeout, PlacementLost, Preempted, EvictedByKueue, DeviceBindingFailed
                      or ReplacingFailedPod.
                    type: string
                  message:
                    description: What happened.
                    type: string
                  count:
                    description: How often in a row.
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  notBefore:
                    description: The end of the backoff.
                    format: date-time
                    type: string
                  pods:
                    description: The UIDs of the pods that were given up. Absent if the whole attempt
                      was.
                    items:
                      type: string
                    type: array
                  avoid:
                    description: Nodes, and domains as label=value, that refused its pods.
                    items:
                      type: string
                    type: array
                  schedulerMessage:
                    description: Why the scheduler refused its pods, in the scheduler's own words.
                    maxLength: 2048
                    type: string
                required:
                - reason
                - message
                - count
                - notBefore
                type: object
              restarts:
                description: How often it has restarted after a failure, on this revision.
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
              lastFailure:
                description: Its latest failure.
                properties:
                  reason:
                    description: MemberLost, FailedByRule, MinAvailableBreached, StartupTimeout, DeviceBindingFailed,
                      PreflightFailed or EvictedByKueue.
                    type: string
                  message:
                    description: What happened.
                    type: string
                  attempt:
                    description: The attempt that it happened in.
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  at:
                    description: When gangop acted on it.
                    format: date-time
                    type: string
                  streak:
                    description: How many restarts there have been with no calm spell between them.
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  notBefore:
                    description: The end of the backoff.
                    format: date-time
                    type: string
                  avoid:
                    description: Nodes that its next pods take last.
                    items:
                      type: string
                    type: array
                  pod:
                    description: The pod that failed first. Absent where no one pod is to blame.
                    type: string
                  clique:
                    description: That pod's clique, as [<group>-<j>-]<clique>.
                    type: string
                  rank:
                    description: Its GANGOP_RANK.
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  node:
                    description: Its node.
                    type: string
                  container:
                    description: The container that failed.
                    type: string
                  exitCode:
                    description: That container's exit code.
                    type: integer
                  lastWords:
                    description: Its termination message, or else the end of its log.
                    type: string
                  failedAt:
                    description: When it exited, by its node's clock.
                    format: date-time
                    type: string
                  action:
                    description: What it cost. With Replace, only that pod or container started again.
                      Restart counted towards maxRestarts, and Ignore did not. Fail is by a rule, or for
                      lack of restarts.
                    enum:
                    - Replace
                    - Restart
                    - Ignore
                    - Fail
                    type: string
                  disruption:
                    description: Why the pod was taken away, if it was evicted, preempted or deleted,
                      or lost its node.
                    type: string
                  nodeCleared:
                    description: Whether it is no evidence against the node, as the program or a peer
                      is at fault.
                    type: boolean
                  excusedUntil:
                    description: Exits until then meet no rule, as they were those of a rollout's new
                      pods.
                    format: date-time
                    type: string
                  rules:
                    description: For FailedByRule, a hash of the rules. A service starts again when they
                      change.
                    type: string
                required:
                - reason
                - message
                - attempt
                - at
                - streak
                - notBefore
                type: object
              earlierFailures:
                description: The four before that, newest first.
                items:
                  properties:
                    reason:
                      description: MemberLost, FailedByRule, MinAvailableBreached, StartupTimeout, DeviceBindingFailed,
                        PreflightFailed or EvictedByKueue.
                      type: string
                    message:
                      description: What happened.
                      type: string
                    attempt:
                      description: The attempt that it happened in.
                      format: int32
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    at:
                      description: When gangop acted on it.
                      format: date-time
                      type: string
                    streak:
                      description: How many restarts there have been with no calm spell between them.
                      format: int32
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    notBefore:
                      description: The end of the backoff.
                      format: date-time
                      type: string
                    avoid:
                      description: Nodes that its next pods take last.
                      items:
                        type: string
                      type: array
                    pod:
                      description: The pod that failed first. Absent where no one pod is to blame.
                      type: string
                    clique:
                      description: That pod's clique, as [<group>-<j>-]<clique>.
                      type: string
                    rank:
                      description: Its GANGOP_RANK.
                      format: int32
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    node:
                      description: Its node.
                      type: string
                    container:
                      description: The container that failed.
                      type: string
                    exitCode:
                      description: That container's exit code.
                      type: integer
                    lastWords:
                      description: Its termination message, or else the end of its log.
                      type: string
                    failedAt:
                      description: When it exited, by its node's clock.
                      format: date-time
                      type: string
                    action:
                      description: What it cost. With Replace, only that pod or container started again.
                        Restart counted towards maxRestarts, and Ignore did not. Fail is by a rule, or
                        for lack of restarts.
                      enum:
                      - Replace
                      - Restart
                      - Ignore
                      - Fail
                      type: string
                    disruption:
                      description: Why the pod was taken away, if it was evicted, preempted or deleted,
                        or lost its node.
                      type: string
                    nodeCleared:
                      description: Whether it is no evidence against the node, as the program or a peer
                        is at fault.
                      type: boolean
                    excusedUntil:
                      description: Exits until then meet no rule, as they were those of a rollout's new
                        pods.
                      format: date-time
                      type: string
                    rules:
                      description: For FailedByRule, a hash of the rules. A service starts again when
                        they change.
                      type: string
                  required:
                  - reason
                  - message
                  - attempt
                  - at
                  - streak
                  - notBefore
                  type: object
                type: array
              epoch:
                description: Raised on a base gang to restart its whole set replica. A scaled gang restarts
                  to match.
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
              unaligned:
                description: Whether this attempt has given up a preferred alignment, as it fitted only
                  without.
                type: boolean
              vacated:
                description: Cordoned nodes that it has been moved off.
                items:
                  type: string
                type: array
              halt:
                description: Why it has no pods. Stopped means that its set replica or its set has failed.
                enum:
                - Suspended
                - Succeeded
                - Failed
                - Stopped
                type: string
              cliques:
                description: The members, in rank order.
                items:
                  properties:
                    name:
                      description: The clique's name in the set's template.
                      type: string
                    group:
                      description: The scaling group. Absent for a standalone clique.
                      type: string
                    groupReplica:
                      description: The replica of the scaling group.
                      format: int32
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    replicas:
                      description: The number of pods. With 0 the clique is idle, and no part of the minimum.
                      format: int32
                      maximum: 100000
                      minimum: 0
                      type: integer
                    minAvailable:
                      description: How many pods the gang needs.
                      format: int32
                      maximum: 100000
                      minimum: 1
                      type: integer
                    slots:
                      description: The pod indices in use. Absent unless a scale-in has left holes.
                      items:
                        format: int32
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                      type: array
                    ranks:
                      description: The ranks that the clique has in this attempt.
                      properties:
                        first:
                          description: The rank of slot 0.
                          format: int32
                          maximum: 2147483647
                          minimum: 0
                          type: integer
                        count:
                          description: How many slots, from 0, have a rank.
                          format: int32
                          maximum: 2147483647
                          minimum: 0
                          type: integer
                      required:
                      - first
                      - count
                      type: object
                    wave:
                      description: The cliques that it starts together with. Absent while it is idle.
                      properties:
                        number:
                          description: 0 for the cliques that the attempt began with. Those that wake
                            later have a higher one.
                          format: int32
                          maximum: 2147483647
                          minimum: 0
                          type: integer
                        pods:
                          description: The clique's minimum when it joined.
                          format: int32
                          maximum: 2147483647
                          minimum: 0
                          type: integer
                        total:
                          description: The minimum of all the cliques that joined with it.
                          format: int32
                          maximum: 2147483647
                          minimum: 0
                          type: integer
                      required:
                      - number
                      - pods
                      - total
                      type: object
                    replacements:
                      description: For each pod index, how often its pod has had to take a new name.
                      additionalProperties:
                        format: int32
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                      type: object
                    revision:
                      description: The revision that its new pods are built from.
                      type: string
                    handovers:
                      description: By pod index, the slots whose pod was given up on purpose, until its
                        successor is ready.
                      additionalProperties:
                        properties:
                          cause:
                            description: Rollout for an outdated pod that served, Repair for one that
                              did not, or else Restart.
                            enum:
                            - Rollout
                            - Repair
                            - Restart
                            type: string
                          pod:
                            description: The UID of the pod that was given up. Absent if the whole attempt
                              was.
                            type: string
                          node:
                            description: The node that its successor takes if it can.
                            type: string
                          moved:
                            description: Whether that node was found for a move, and so is held before
                              the pod is deleted.
                            type: boolean
                        required:
                        - cause
                        type: object
                      type: object
                    finished:
                      description: The slots whose pod has succeeded, in a set that runs to completion.
                      items:
                        format: int32
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                      type: array
                    surge:
                      description: What it is a part of, if a rollout has added that beyond the scale.
                      enum:
                      - SetReplica
                      - GroupReplica
                      type: string
                    restarts:
                      description: How many of the gang's restarts took its model replica alone.
                      format: int32
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    failed:
                      description: Whether its group replica has used up its restarts, and leaves for
                        a PodGang of its own.
                      type: boolean
                  required:
                  - name
                  - replicas
                  - minAvailable
                  type: object
                type: array
            required:
            - podCliqueSet
            - setReplica
            - attempt
            - attemptStartedAt
            - cliques
            type: object
            x-kubernetes-validations:
            - fieldPath: .podCliqueSet
              message: 'podCliqueSet is immutable, as it says which pods are the gang''s: leave it as
                it is'
              rule: self.podCliqueSet == oldSelf.podCliqueSet
            - fieldPath: .setReplica
              message: 'setReplica is immutable, as it says which pods are the gang''s: leave it as it
                is'
              rule: self.setReplica == oldSelf.setReplica
          status:
            description: What gangop last saw.
            properties:
              observedGeneration:
                description: The generation that this status describes.
                type: integer
              phase:
                description: How far the gang's minimum has come. Degraded means that it was Running before.
                default: Pending
                enum:
                - Pending
                - Admitted
                - Scheduled
                - Running
                - Degraded
                - Succeeded
                - Failed
                type: string
              reason:
                description: What the gang waits for, surplus pods included. Absent when it waits for
                  nothing.
                type: string
              message:
                description: The numbers behind the reason, and the remedy.
                type: string
              details:
                description: What the reason is about, for programs to read. The message's wording may
                  change.
                properties:
                  podGang:
                    description: On a set, the PodGang whose reason it repeats.
                    type: string
                  kind:
                    description: The kind of the object that is waited for, or is in the way.
                    type: string
                  name:
                    description: That object's name. It is never one of another namespace.
                    type: string
                  field:
                    description: The path of the PodCliqueSet's field that is at fault. Of several, the
                      first.
                    maxLength: 2048
                    type: string
                  topologyLevel:
                    description: The required level that is unknown, or in which no domain has the capacity.
                    type: string
                  nodeLabel:
                    description: The label of that level, if the gang's nodes have lost it.
                    type: string
                  numNodes:
                    description: A numNodes that the ComputeDomain's pods could fill.
                    type: integer
                  downNode:
                    description: A node that is NotReady, and has a pod that is waited for.
                    type: string
                  needsLargerNodes:
                    description: Whether a pod asks for more than any node that it may run on has.
                    type: boolean
                  componentMessage:
                    description: What the API server or the scheduler said, in its own words.
                    maxLength: 2048
                    type: string
                type: object
              attempt:
                description: The attempt that this status describes.
                type: integer
              traceId:
                description: The OpenTelemetry trace of this attempt.
                type: string
              milestones:
                description: When this attempt first reached each step.
                default: {}
                properties:
                  podsCreated:
                    description: When every pod of the minimum existed.
                    format: date-time
                    type: string
                  baseScheduled:
                    description: For a scaled gang, when it no longer waited for its base gang.
                    format: date-time
                    type: string
                  admitted:
                    description: When gangop decided to lift the gates.
                    format: date-time
                    type: string
                  scheduled:
                    description: When the minimum was bound to nodes.
                    format: date-time
                    type: string
                  computeDomainReady:
                    description: When the gang's ComputeDomains let its pods start.
                    format: date-time
                    type: string
                  devicesReady:
                    description: When its devices and its preflight let its pods start.
                    format: date-time
                    type: string
                  startOrderMet:
                    description: When the last start barrier of the minimum was opened.
                    format: date-time
                    type: string
                  running:
                    description: When the minimum was ready.
                    format: date-time
                    type: string
                type: object
              placement:
                description: Where the gang is, or is about to be.
                properties:
                  nodes:
                    description: The nodes that the gang's pods have, or are promised.
                    items:
                      type: string
                    type: array
                  domains:
                    description: Where each topology constraint landed.
                    items:
                      properties:
                        scope:
                          description: The set replica, group replica or clique that has the constraint.
                          type: string
                        constraint:
                          description: Which constraint.
                          enum:
                          - pack
                          - spread
                          - segments
                          type: string
                        level:
                          description: Its level.
                          type: string
                        required:
                          description: False for a preference.
                          type: boolean
                        values:
                          description: The domains that the pods are in, up to 20.
                          items:
                            type: string
                          type: array
                        met:
                          description: Whether the pods' nodes meet the constraint.
                          type: boolean
                      required:
                      - scope
                      - constraint
                      - level
                      - required
                      - values
                      - met
                      type: object
                    type: array
                  promises:
                    description: The node that is kept for each pod that is not bound yet, by the pod's
                      UID.
                    additionalProperties:
                      type: string
                    type: object
                  loose:
                    description: Whether pods are pinned only to their topology domains, and not to their
                      nodes.
                    type: boolean
                  victims:
                    description: The UIDs of pods that must go before the promises can be kept.
                    items:
                      type: string
                    type: array
                  evicting:
                    description: Whether the scheduler has been shown the promises, so that the victims
                      may be evicted.
                    type: boolean
                  waitingSince:
                    description: When the schedulingTimeout began to run.
                    format: date-time
                    type: string
                  devicesSince:
                    description: When the deviceReadiness.timeout began to run.
                    format: date-time
                    type: string
                  assembledWaves:
                    description: The waves whose minimum has been bound, and is no longer rolled back
                      as a whole.
                    items:
                      format: int32
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    type: array
                type: object
              preemptions:
                description: The preemptions that have yet to get the gang its nodes. Each delays the
                  next.
                properties:
                  count:
                    description: How often the gang has evicted pods.
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  at:
                    description: When it last did.
                    format: date-time
                    type: string
                required:
                - count
                - at
                type: object
              nodeRequest:
                description: The gang's latest request to a node autoscaler.
                properties:
                  kind:
                    description: The API of the latest try.
                    enum:
                    - ProvisioningRequest
                    - CapacityBuffer
                    type: string
                  tries:
                    description: How often in a row the gang has asked for nodes.
                    format: int32
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                  revision:
                    description: A hash of the pod templates and the minimum. Another one starts the count
                      again.
                    type: string
                  startedAt:
                    description: When the latest try began.
                    format: date-time
                    type: string
                  extended:
                    description: Whether it goes on after its booking has expired, as new nodes were still
                      starting.
                    type: boolean
                  endedAt:
                    description: When it failed or was withdrawn. Absent while the request stands.
                    format: date-time
                    type: string
                  failure:
                    description: Why it failed.
                    maxLength: 2048
                    type: string
                  unanswered:
                    description: Whether no autoscaler took it up.
                    type: boolean
                  readyAt:
                    description: When the gang then became ready. A run of 15 minutes starts the count
                      again.
                    format: date-time
                    type: string
                required:
                - kind
                - tries
                - revision
                - startedAt
                type: object
              spares:
                description: The nodes that its spares hold.
                items:
                  type: string
                type: array
              health:
                description: For each clique, by [<group>-<j>-]<clique>, whether it has run, and the clocks
                  on it.
                additionalProperties:
                  properties:
                    wave:
                      description: The wave that this is about.
                      format: int32
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    provenPods:
                      description: The minimum with which the clique was last ready. Absent until all
                        of its wave has been.
                      format: int32
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    startingSince:
                      description: When the startupTimeout began to run.
                      format: date-time
                      type: string
                    breachedSince:
                      description: When the terminationDelay began to run.
                      format: date-time
                      type: string
                    laggingSince:
                      description: Since when a clique that has run has had bound pods that have never
                        been ready.
                      format: date-time
                      type: string
                    members:
                      description: Under RestartGang, by pod index, each ranked pod's UID and its count
                        of restarts.
                      additionalProperties:
                        type: string
                      type: object
                  required:
                  - wave
                  type: object
                type: object
              alignment:
                description: How well the devices that were allocated are aligned.
                items:
                  properties:
                    attribute:
                      description: What GPUs and NICs are matched on.
                      type: string
                    gpus:
                      description: The GPUs of bound pods.
                      type: integer
                    alignedGPUs:
                      description: Those whose NICs all have the same value.
                      type: integer
                  required:
                  - attribute
                  - gpus
                  - alignedGPUs
                  type: object
                type: array
              minimumPods:
                description: Pods that the gang needs.
                default: 0
                type: integer
              pods:
                description: Pods that the gang should have, surplus included.
                default: 0
                type: integer
              gatedPods:
                description: Live pods that carry gangop's gate.
                default: 0
                type: integer
              scheduledPods:
                description: Live pods that are bound to a node.
                default: 0
                type: integer
              readyPods:
                description: Live pods that are ready.
                default: 0
                type: integer
              computeDomains:
                description: The ComputeDomains that the gang's pods claim.
                items:
                  properties:
                    name:
                      description: The ComputeDomain.
                      type: string
                    blocking:
                      description: Whether gangop treats requiredNodes as a quorum that blocks start-up.
                      type: boolean
                    mode:
                      description: Whether NVIDIA's driver is taken to hold this domain's pods until numNodes
                        have joined.
                      enum:
                      - Blocking
                      - NonBlocking
                      type: string
                    modeSource:
                      description: 'Where the mode comes from: the set''s spec, the operator''s flag,
                        the driver''s Deployment or daemon pods, or what those last showed. Assumed means
                        that it is not known.'
                      enum:
                      - Spec
                      - Flag
                      - Deployment
                      - DaemonPods
                      - Remembered
                      - Assumed
                      type: string
                    requiredNodes:
                      description: The domain's numNodes.
                      type: integer
                    scheduledNodes:
                      description: Distinct nodes with a live pod that claims the domain, of any workload.
                      type: integer
                    joinedNodes:
                      description: Nodes that the driver lists in the domain.
                      type: integer
                    readyNodes:
                      description: Joined nodes whose IMEX daemon is ready.
                      type: integer
                  required:
                  - name
                  - blocking
                  - requiredNodes
                  - scheduledNodes
                  - joinedNodes
                  - readyNodes
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
