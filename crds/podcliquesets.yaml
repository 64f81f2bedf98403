# Generated from gangop/api by `make crds`. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podcliquesets.gangop.io
spec:
  group: gangop.io
  scope: Namespaced
  names:
    kind: PodCliqueSet
    listKind: PodCliqueSetList
    plural: podcliquesets
    singular: podcliqueset
    shortNames:
    - pcs
    categories:
    - gangop
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
        labelSelectorPath: .status.hpaPodSelector
    additionalPrinterColumns:
    - name: Replicas
      type: integer
      jsonPath: .spec.replicas
    - name: Available
      type: integer
      jsonPath: .status.availableReplicas
    - name: Pods
      type: integer
      jsonPath: .status.pods
    - name: Pods-Ready
      type: integer
      jsonPath: .status.readyPods
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    schema:
      openAPIV3Schema:
        description: A workload whose pods start all together or not at all.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The workload.
            properties:
              replicas:
                description: The number of copies of the template. 0 means idle.
                default: 0
                format: int32
                maximum: 100000
                minimum: 0
                type: integer
              updateStrategy:
                description: How a change to the template reaches the pods.
                default: {}
                properties:
                  type:
                    description: RollingRecreate replaces each clique and group on its own. Coherent moves
                      them together, in their ratio. OnDelete gives a changed template to new pods only.
                    default: RollingRecreate
                    enum:
                    - RollingRecreate
                    - OnDelete
                    - Coherent
                    type: string
                  maxUnavailable:
                    description: How many units of a clique or group may be down at once, as a number
                      or a percentage. Defaults to 1.
                    maxLength: 8
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a whole number from 0, or a percentage from 0% to 100%
                      rule: 'type(self) == int ? self >= 0 : self.matches(''^(100|[1-9]?[0-9])%$'')'
                  maxSurge:
                    description: How many extra units a clique or group may have, as a number or a percentage.
                      Defaults to 0. With neither set, a service that has no copy to spare gets 1, if
                      that fits on free nodes.
                    maxLength: 8
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a whole number from 0, or a percentage from 0% to 100%
                      rule: 'type(self) == int ? self >= 0 : self.matches(''^(100|[1-9]?[0-9])%$'')'
                  partition:
                    description: How many units of each clique and group keep their revision, counted
                      from the lowest index through all set replicas. Defaults to 0.
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  minReadySeconds:
                    description: For how long a new pod must have been ready before the rollout counts
                      it. Defaults to 0.
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  paused:
                    description: Holds the rollout where it is. Edits to the pods' template wait until
                      it is unset.
                    type: boolean
                  progressDeadline:
                    description: How long a rollout may make no progress before it is reported as stalled.
                      Defaults to the startupTimeout.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero in h, m, s or ms, such as 90s or 1h30m
                      rule: self.matches('^(([0-9]+([.][0-9]+)?)(ns|us|ms|s|m|h))+$') && duration(self)
                        > duration('0s')
                  rollbackTo:
                    description: A ControllerRevision of this set, whose pods stand in for the template's
                      while it is set.
                    maxLength: 253
                    minLength: 1
                    type: string
                  revisionHistoryLimit:
                    description: How many revisions to keep that are no longer in use. Defaults to 10.
                    format: int32
                    maximum: 100
                    minimum: 0
                    type: integer
                type: object
                x-kubernetes-validations:
                - fieldPath: .maxUnavailable
                  message: 'maxUnavailable and maxSurge are both 0, so nothing could be replaced: raise
                    one'
                  rule: '!has(self.maxUnavailable) || !(self.maxUnavailable == 0 || self.maxUnavailable
                    == ''0%'') || (has(self.maxSurge) && self.maxSurge != 0 && self.maxSurge != ''0%'')'
              admission:
                description: Fit releases a gang once gangop has found capacity for it. Optimistic releases
                  it at once, so that a node autoscaler sees its pods. OnDemand does so for a device autoscaler,
                  for one gang at a time, and binds none of its pods until all have their devices.
                default: Fit
                enum:
                - Fit
                - Optimistic
                - OnDemand
                type: string
              computeDomainMode:
                description: Whether NVIDIA's driver holds every pod until a ComputeDomain has numNodes
                  nodes. Auto reads that from the driver. Defaults to the operator's --compute-domain-mode.
                enum:
                - Auto
                - Blocking
                - NonBlocking
                type: string
              suspend:
                description: Frees every pod, and keeps the set.
                type: boolean
              completion:
                description: Makes the set run to an end. It cannot be added or removed later.
                properties:
                  cliques:
                    description: The set succeeds when these have finished. Defaults to every clique whose
                      restartPolicy is Never or OnFailure. Immutable.
                    items:
                      maxLength: 63
                      minLength: 1
                      type: string
                    maxItems: 64
                    minItems: 1
                    type: array
                  containers:
                    description: A pod that has any of these has finished once they have exited with 0,
                      and its other containers are then stopped. By default all of a pod's containers
                      must exit.
                    items:
                      maxLength: 63
                      minLength: 1
                      type: string
                    maxItems: 64
                    minItems: 1
                    type: array
                  deadline:
                    description: The set fails this long after its first gang was released. Suspension
                      resets the clock.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero in h, m, s or ms, such as 90s or 1h30m
                      rule: self.matches('^(([0-9]+([.][0-9]+)?)(ns|us|ms|s|m|h))+$') && duration(self)
                        > duration('0s')
                  cleanupAfter:
                    description: The set is deleted this long after it has succeeded or failed. By default
                      it stays.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero in h, m, s or ms, such as 90s or 1h30m
                      rule: self.matches('^(([0-9]+([.][0-9]+)?)(ns|us|ms|s|m|h))+$') && duration(self)
                        > duration('0s')
                type: object
                x-kubernetes-validations:
                - fieldPath: .cliques
                  message: 'cliques is immutable: restore it, or delete the PodCliqueSet and create it
                    again'
                  rule: has(self.cliques) == has(oldSelf.cliques) && (!has(self.cliques) || self.cliques
                    == oldSelf.cliques)
              disruptionBudget:
                description: Makes PodDisruptionBudgets that keep evictions from taking a gang below its
                  minimum.
                properties:
                  onDrain:
                    description: What happens when a gang's minimum is on a cordoned node. With Block,
                      a drain waits. With MoveGang, gangop restarts the model replica on other nodes,
                      once it holds those.
                    default: Block
                    enum:
                    - Block
                    - MoveGang
                    type: string
                type: object
              template:
                description: What one set replica consists of.
                properties:
                  cliques:
                    description: The roles of the workload, each a number of identical pods.
                    items:
                      properties:
                        name:
                          description: The clique's name, unique in the set.
                          maxLength: 63
                          minLength: 1
                          type: string
                          x-kubernetes-validations:
                          - message: 'the name is part of each pod''s hostname: use only a-z, 0-9 and
                              inner hyphens'
                            rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                        labels:
                          description: Labels for each pod.
                          additionalProperties:
                            type: string
                          type: object
                        annotations:
                          description: Annotations for each pod.
                          additionalProperties:
                            type: string
                          type: object
                        topologyConstraint:
                          description: Where the clique's pods go. Immutable.
                          properties:
                            topologyName:
                              description: The ClusterTopologyBinding that names the levels. One for the
                                whole set. Without it there are region, zone, nvlink and host.
                              maxLength: 253
                              minLength: 1
                              type: string
                            pack:
                              description: Keeps the pods in one domain of a level.
                              properties:
                                required:
                                  description: A level, such as rack. The pods wait until the constraint
                                    can be met.
                                  maxLength: 63
                                  pattern: ^[a-z][a-z0-9-]*$
                                  type: string
                                preferred:
                                  description: A level at which to meet the constraint where there is
                                    capacity.
                                  maxLength: 63
                                  pattern: ^[a-z][a-z0-9-]*$
                                  type: string
                              type: object
                            spread:
                              description: Gives each replica of the set or group a domain of its own.
                              properties:
                                required:
                                  description: A level, such as rack. The pods wait until the constraint
                                    can be met.
                                  maxLength: 63
                                  pattern: ^[a-z][a-z0-9-]*$
                                  type: string
                                preferred:
                                  description: A level at which to meet the constraint where there is
                                    capacity.
                                  maxLength: 63
                                  pattern: ^[a-z][a-z0-9-]*$
                                  type: string
                              type: object
                            segments:
                              description: On a clique, keeps each block of consecutive ranks in one domain
                                of a level.
                              properties:
                                size:
                                  description: The pods in each segment. It must divide the clique's minAvailable.
                                  format: int32
                                  maximum: 2147483647
                                  minimum: 1
                                  type: integer
                                pack:
                                  description: The level, such as nvlink. The pods wait until each segment
                                    fits in one of its domains.
                                  maxLength: 63
                                  pattern: ^[a-z][a-z0-9-]*$
                                  type: string
                              required:
                              - size
                              - pack
                              type: object
                            packDomain:
                              description: The older spelling of pack.required.
                              maxLength: 63
                              pattern: ^[a-z][a-z0-9-]*$
                              type: string
                          type: object
                        resourceSharing:
                          description: Claims that the clique's pods share. Immutable.
                          items:
                            properties:
                              name:
                                description: An entry of resourceClaimTemplates, or else a ResourceClaimTemplate
                                  object.
                                maxLength: 253
                                minLength: 1
                                type: string
                              namespace:
                                description: The namespace of the ResourceClaimTemplate object. Defaults
                                  to the set's.
                                maxLength: 63
                                minLength: 1
                                type: string
                              scope:
                                description: Whether all replicas share one claim, or each has its own.
                                enum:
                                - AllReplicas
                                - PerReplica
                                type: string
                              filter:
                                description: Limits the claim to some children.
                                properties:
                                  childCliqueNames:
                                    description: Only these cliques get the claim.
                                    items:
                                      maxLength: 63
                                      minLength: 1
                                      type: string
                                    maxItems: 64
                                    type: array
                                  childScalingGroupNames:
                                    description: Only these scaling groups get the claim.
                                    items:
                                      maxLength: 63
                                      minLength: 1
                                      type: string
                                    maxItems: 64
                                    type: array
                                type: object
                            required:
                            - name
                            - scope
                            type: object
                          maxItems: 32
                          type: array
                        devices:
                          description: GPUs for each pod, each with its NICs beside it.
                          properties:
                            gpu:
                              description: The GPUs of each pod.
                              properties:
                                count:
                                  description: How many each pod gets.
                                  default: 1
                                  maximum: 32
                                  minimum: 1
                                  type: integer
                                deviceClassName:
                                  description: Their DeviceClass.
                                  default: gpu.nvidia.com
                                  maxLength: 253
                                  minLength: 1
                                  type: string
                                selectors:
                                  description: CEL expressions that each must meet.
                                  items:
                                    maxLength: 10240
                                    minLength: 1
                                    type: string
                                  maxItems: 32
                                  type: array
                                sameAttribute:
                                  description: An attribute, with its domain, that all the GPUs of a pod
                                    must share.
                                  maxLength: 96
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[A-Za-z_][A-Za-z0-9_]*$
                                  type: string
                              type: object
                            nic:
                              description: The NICs of each GPU.
                              properties:
                                perGPU:
                                  description: How many each GPU gets.
                                  default: 1
                                  maximum: 32
                                  minimum: 1
                                  type: integer
                                deviceClassName:
                                  description: Their DeviceClass.
                                  default: dra.net
                                  maxLength: 253
                                  minLength: 1
                                  type: string
                                selectors:
                                  description: CEL expressions that each must meet.
                                  items:
                                    maxLength: 10240
                                    minLength: 1
                                    type: string
                                  maxItems: 32
                                  type: array
                                alignment:
                                  description: Whether a GPU and its NICs must have the same value of
                                    alignOn.
                                  default: Required
                                  enum:
                                  - Required
                                  - Preferred
                                  - None
                                  type: string
                                alignOn:
                                  description: The attribute, with its domain.
                                  default: resource.kubernetes.io/pcieRoot
                                  maxLength: 96
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[A-Za-z_][A-Za-z0-9_]*$
                                  type: string
                              type: object
                            containers:
                              description: The containers and init containers that get them. Defaults
                                to the first container.
                              items:
                                maxLength: 63
                                minLength: 1
                                type: string
                              maxItems: 32
                              minItems: 1
                              type: array
                          required:
                          - gpu
                          type: object
                          x-kubernetes-validations:
                          - message: 'a ResourceClaim holds at most 32 devices: lower gpu.count or nic.perGPU'
                            rule: '!has(self.nic) || self.gpu.count * (1 + self.nic.perGPU) <= 32'
                        gpuShare:
                          description: A part of one GPU for each pod. It is accounted, and not isolated.
                          properties:
                            fraction:
                              description: The part of one GPU that each pod gets, above 0 and at most
                                1.
                              type: number
                              x-kubernetes-validations:
                              - message: 'fraction must be above 0 and at most 1, such as 0.5: for more,
                                  use devices.gpu'
                                rule: self > 0.0 && self <= 1.0
                            memory:
                              description: The GPU memory that each pod gets, in place of fraction.
                              maxLength: 32
                              type: string
                              x-kubernetes-validations:
                              - message: memory must be a quantity above 0, such as 10Gi
                                rule: isQuantity(self) && quantity(self).isGreaterThan(quantity('0'))
                            deviceClassName:
                              description: The GPU's DeviceClass.
                              default: gpu.nvidia.com
                              maxLength: 253
                              minLength: 1
                              type: string
                            containers:
                              description: The containers and init containers that get it. Defaults to
                                the first container.
                              items:
                                maxLength: 63
                                minLength: 1
                                type: string
                              maxItems: 32
                              minItems: 1
                              type: array
                          type: object
                          x-kubernetes-validations:
                          - message: set either fraction or memory, and not both
                            rule: has(self.fraction) != has(self.memory)
                        volumeClaimTemplates:
                          description: Gives each slot a PersistentVolumeClaim that outlives its pods.
                            Immutable.
                          items:
                            properties:
                              apiVersion:
                                description: It may be left out.
                                enum:
                                - v1
                                type: string
                              kind:
                                description: It may be left out.
                                enum:
                                - PersistentVolumeClaim
                                type: string
                              metadata:
                                description: The volume's name, and the marks of each claim.
                                properties:
                                  name:
                                    description: The name by which containers mount the volume. A slot's
                                      claim is <name>-<hostname>.
                                    maxLength: 63
                                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                                    type: string
                                  labels:
                                    description: Labels for each claim.
                                    additionalProperties:
                                      type: string
                                    type: object
                                  annotations:
                                    description: Annotations for each claim.
                                    additionalProperties:
                                      type: string
                                    type: object
                                required:
                                - name
                                type: object
                              spec:
                                description: 'The spec of each claim: see `kubectl explain persistentvolumeclaim.spec`.'
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                            required:
                            - metadata
                            - spec
                            type: object
                          maxItems: 16
                          type: array
                        persistentVolumeClaimRetentionPolicy:
                          description: When those claims are deleted. By default they never are.
                          properties:
                            whenDeleted:
                              description: What becomes of the claims when the set is deleted. Defaults
                                to Retain.
                              enum:
                              - Retain
                              - Delete
                              type: string
                            whenScaled:
                              description: What becomes of a slot's claims when it is scaled in, or its
                                clique is removed. Defaults to Retain.
                              enum:
                              - Retain
                              - Delete
                              type: string
                          type: object
                        onMemberLoss:
                          description: Overrides the group's and the set's. With ReplacePod here, the
                            clique also sits out the restarts that its peers' losses cause.
                          enum:
                          - ReplacePod
                          - RestartGang
                          type: string
                        spec:
                          description: The clique's size and its pods.
                          properties:
                            roleName:
                              description: A description of what the pods do, unique in the set. Immutable.
                              maxLength: 253
                              minLength: 1
                              type: string
                            replicas:
                              description: The number of pods. 0 means idle. A change overrides the scale
                                of each PodClique.
                              default: 1
                              format: int32
                              maximum: 100000
                              minimum: 0
                              type: integer
                            minAvailable:
                              description: How many pods the gang needs. If left out, it follows replicas.
                              format: int32
                              maximum: 100000
                              minimum: 1
                              type: integer
                            startsAfter:
                              description: Cliques that must be ready before this one starts, under CliqueStartupTypeExplicit.
                              items:
                                maxLength: 63
                                minLength: 1
                                type: string
                              maxItems: 64
                              type: array
                            autoScalingConfig:
                              description: Scales a standalone clique with a HorizontalPodAutoscaler.
                              properties:
                                minReplicas:
                                  description: The fewest replicas. Defaults to replicas.
                                  format: int32
                                  maximum: 2147483647
                                  minimum: 0
                                  type: integer
                                maxReplicas:
                                  description: The most replicas.
                                  format: int32
                                  maximum: 2147483647
                                  minimum: 0
                                  type: integer
                                metrics:
                                  description: Metrics, as in a HorizontalPodAutoscaler of autoscaling/v2.
                                  items:
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                  type: array
                              required:
                              - maxReplicas
                              type: object
                              x-kubernetes-validations:
                              - fieldPath: .minReplicas
                                message: 'minReplicas is above maxReplicas: lower it, or raise maxReplicas'
                                rule: '!has(self.minReplicas) || self.minReplicas <= self.maxReplicas'
                            podSpec:
                              description: 'The spec of each pod: see `kubectl explain pod.spec`.'
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                          required:
                          - podSpec
                          type: object
                          x-kubernetes-validations:
                          - fieldPath: .minAvailable
                            message: 'minAvailable is above replicas: lower minAvailable, raise replicas,
                              or set replicas to 0'
                            rule: '!has(self.minAvailable) || self.replicas == 0 || self.minAvailable
                              <= self.replicas'
                          - fieldPath: .roleName
                            message: 'roleName is immutable: restore it, or delete the PodCliqueSet and
                              create it again'
                            rule: has(self.roleName) == has(oldSelf.roleName) && (!has(self.roleName)
                              || self.roleName == oldSelf.roleName)
                      required:
                      - name
                      - spec
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .topologyConstraint
                        message: 'topologyConstraint is immutable: restore it, or delete the PodCliqueSet
                          and create it again'
                        rule: has(self.topologyConstraint) == has(oldSelf.topologyConstraint) && (!has(self.topologyConstraint)
                          || self.topologyConstraint == oldSelf.topologyConstraint)
                      - fieldPath: .resourceSharing
                        message: 'resourceSharing is immutable: restore it, or delete the PodCliqueSet
                          and create it again'
                        rule: has(self.resourceSharing) == has(oldSelf.resourceSharing) && (!has(self.resourceSharing)
                          || self.resourceSharing == oldSelf.resourceSharing)
                      - fieldPath: .volumeClaimTemplates
                        message: 'volumeClaimTemplates is immutable: restore it, or delete the PodCliqueSet
                          and create it again'
                        rule: has(self.volumeClaimTemplates) == has(oldSelf.volumeClaimTemplates) && (!has(self.volumeClaimTemplates)
                          || self.volumeClaimTemplates == oldSelf.volumeClaimTemplates)
                      - fieldPath: .gpuShare
                        message: 'gpuShare is beside the whole GPUs of devices: drop one'
                        rule: '!has(self.gpuShare) || !has(self.devices)'
                    maxItems: 64
                    minItems: 1
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  podCliqueScalingGroups:
                    description: Cliques that scale together.
                    items:
                      properties:
                        name:
                          description: The group's name, unique in the set.
                          maxLength: 63
                          minLength: 1
                          type: string
                          x-kubernetes-validations:
                          - message: 'the name is part of each pod''s hostname: use only a-z, 0-9 and
                              inner hyphens'
                            rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                        cliqueNames:
                          description: The cliques of one group replica, in rank order. A clique cannot
                            change its group.
                          items:
                            maxLength: 63
                            minLength: 1
                            type: string
                          maxItems: 64
                          minItems: 1
                          type: array
                        replicas:
                          description: The number of group replicas. 0 means idle. A change overrides
                            each child's scale.
                          default: 1
                          format: int32
                          maximum: 100000
                          minimum: 0
                          type: integer
                        minAvailable:
                          description: How many replicas the set replica needs. That many start in the
                            base gang.
                          default: 1
                          format: int32
                          maximum: 100000
                          minimum: 1
                          type: integer
                        scaleConfig:
                          description: Scales the group with a HorizontalPodAutoscaler.
                          properties:
                            minReplicas:
                              description: The fewest replicas. Defaults to replicas.
                              format: int32
                              maximum: 2147483647
                              minimum: 0
                              type: integer
                            maxReplicas:
                              description: The most replicas.
                              format: int32
                              maximum: 2147483647
                              minimum: 0
                              type: integer
                            metrics:
                              description: Metrics, as in a HorizontalPodAutoscaler of autoscaling/v2.
                              items:
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                              type: array
                          required:
                          - maxReplicas
                          type: object
                          x-kubernetes-validations:
                          - fieldPath: .minReplicas
                            message: 'minReplicas is above maxReplicas: lower it, or raise maxReplicas'
                            rule: '!has(self.minReplicas) || self.minReplicas <= self.maxReplicas'
                        annotations:
                          description: Annotations for each PodCliqueScalingGroup.
                          additionalProperties:
                            type: string
                          type: object
                        topologyConstraint:
                          description: Where each group replica goes. Immutable.
                          properties:
                            topologyName:
                              description: The ClusterTopologyBinding that names the levels. One for the
                                whole set. Without it there are region, zone, nvlink and host.
                              maxLength: 253
                              minLength: 1
                              type: string
                            pack:
                              description: Keeps the pods in one domain of a level.
                              properties:
                                required:
                                  description: A level, such as rack. The pods wait until the constraint
                                    can be met.
                                  maxLength: 63
                                  pattern: ^[a-z][a-z0-9-]*$
                                  type: string
                                preferred:
                                  description: A level at which to meet the constraint where there is
                                    capacity.
                                  maxLength: 63
                                  pattern: ^[a-z][a-z0-9-]*$
                                  type: string
                              type: object
                            spread:
                              description: Gives each replica of the set or group a domain of its own.
                              properties:
                                required:
                                  description: A level, such as rack. The pods wait until the constraint
                                    can be met.
                                  maxLength: 63
                                  pattern: ^[a-z][a-z0-9-]*$
                                  type: string
                                preferred:
                                  description: A level at which to meet the constraint where there is
                                    capacity.
                                  maxLength: 63
                                  pattern: ^[a-z][a-z0-9-]*$
                                  type: string
                              type: object
                            segments:
                              description: On a clique, keeps each block of consecutive ranks in one domain
                                of a level.
                              properties:
                                size:
                                  description: The pods in each segment. It must divide the clique's minAvailable.
                                  format: int32
                                  maximum: 2147483647
                                  minimum: 1
                                  type: integer
                                pack:
                                  description: The level, such as nvlink. The pods wait until each segment
                                    fits in one of its domains.
                                  maxLength: 63
                                  pattern: ^[a-z][a-z0-9-]*$
                                  type: string
                              required:
                              - size
                              - pack
                              type: object
                            packDomain:
                              description: The older spelling of pack.required.
                              maxLength: 63
                              pattern: ^[a-z][a-z0-9-]*$
                              type: string
                          type: object
                        resourceSharing:
                          description: Claims that the group's pods share. Immutable.
                          items:
                            properties:
                              name:
                                description: An entry of resourceClaimTemplates, or else a ResourceClaimTemplate
                                  object.
                                maxLength: 253
                                minLength: 1
                                type: string
                              namespace:
                                description: The namespace of the ResourceClaimTemplate object. Defaults
                                  to the set's.
                                maxLength: 63
                                minLength: 1
                                type: string
                              scope:
                                description: Whether all replicas share one claim, or each has its own.
                                enum:
                                - AllReplicas
                                - PerReplica
                                type: string
                              filter:
                                description: Limits the claim to some children.
                                properties:
                                  childCliqueNames:
                                    description: Only these cliques get the claim.
                                    items:
                                      maxLength: 63
                                      minLength: 1
                                      type: string
                                    maxItems: 64
                                    type: array
                                  childScalingGroupNames:
                                    description: Only these scaling groups get the claim.
                                    items:
                                      maxLength: 63
                                      minLength: 1
                                      type: string
                                    maxItems: 64
                                    type: array
                                type: object
                            required:
                            - name
                            - scope
                            type: object
                          maxItems: 32
                          type: array
                        computeDomain:
                          description: Gives each group replica a ComputeDomain. Write it as {}.
                          type: object
                        onMemberLoss:
                          description: Overrides recovery.onMemberLoss for the group's cliques.
                          enum:
                          - ReplacePod
                          - RestartGang
                          type: string
                      required:
                      - name
                      - cliqueNames
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .minAvailable
                        message: 'minAvailable is above replicas: lower minAvailable, raise replicas,
                          or set replicas to 0'
                        rule: '!has(self.minAvailable) || self.replicas == 0 || self.minAvailable <= self.replicas'
                      - fieldPath: .topologyConstraint
                        message: 'topologyConstraint is immutable: restore it, or delete the PodCliqueSet
                          and create it again'
                        rule: has(self.topologyConstraint) == has(oldSelf.topologyConstraint) && (!has(self.topologyConstraint)
                          || self.topologyConstraint == oldSelf.topologyConstraint)
                      - fieldPath: .resourceSharing
                        message: 'resourceSharing is immutable: restore it, or delete the PodCliqueSet
                          and create it again'
                        rule: has(self.resourceSharing) == has(oldSelf.resourceSharing) && (!has(self.resourceSharing)
                          || self.resourceSharing == oldSelf.resourceSharing)
                    maxItems: 32
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  cliqueStartupType:
                    description: 'The order in which cliques start: any, that of the list, or by startsAfter.
                      Immutable.'
                    default: CliqueStartupTypeAnyOrder
                    enum:
                    - CliqueStartupTypeAnyOrder
                    - CliqueStartupTypeInOrder
                    - CliqueStartupTypeExplicit
                    type: string
                  priorityClassName:
                    description: The PriorityClass of every pod whose podSpec names none.
                    maxLength: 253
                    type: string
                  headlessServiceConfig:
                    description: The headless Service of each set replica.
                    default: {}
                    properties:
                      publishNotReadyAddresses:
                        description: Whether peers resolve before they are ready, which most rendezvous
                          protocols need.
                        default: true
                        type: boolean
                    type: object
                  schedulingTimeout:
                    description: How long released pods may take to bind, before their gang is rolled
                      back.
                    default: 5m
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero in h, m, s or ms, such as 90s or 1h30m
                      rule: self.matches('^(([0-9]+([.][0-9]+)?)(ns|us|ms|s|m|h))+$') && duration(self)
                        > duration('0s')
                  terminationDelay:
                    description: How long a gang that has run may stay below its minimum before it restarts.
                    default: 4h
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero in h, m, s or ms, such as 90s or 1h30m
                      rule: self.matches('^(([0-9]+([.][0-9]+)?)(ns|us|ms|s|m|h))+$') && duration(self)
                        > duration('0s')
                  startupTimeout:
                    description: How long bound pods may take to become ready before their gang restarts.
                      Defaults to 2h.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero in h, m, s or ms, such as 90s or 1h30m
                      rule: self.matches('^(([0-9]+([.][0-9]+)?)(ns|us|ms|s|m|h))+$') && duration(self)
                        > duration('0s')
                  recovery:
                    description: When and how often gangs restart.
                    properties:
                      onMemberLoss:
                        description: RestartGang restarts a model replica as soon as one of its ranked
                          pods is lost, or a container of one restarts. Defaults to ReplacePod, or to
                          RestartGang in a set that has spec.completion, where it restarts the whole gang.
                        enum:
                        - ReplacePod
                        - RestartGang
                        type: string
                      maxRestarts:
                        description: How often a model replica may restart before it is Failed. By default
                          there is no limit.
                        format: int32
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                      rules:
                        description: What a pod's failure costs. The first rule that matches counts.
                        items:
                          properties:
                            action:
                              description: Fail ends the set. Restart counts towards maxRestarts, and
                                Ignore restarts for free.
                              enum:
                              - Fail
                              - Restart
                              - Ignore
                              type: string
                            exitCodes:
                              description: It matches only a container that has exited with one of these.
                              items:
                                maximum: 255
                                minimum: 1
                                type: integer
                              maxItems: 255
                              minItems: 1
                              type: array
                            containers:
                              description: It matches only these containers.
                              items:
                                maxLength: 63
                                minLength: 1
                                type: string
                              maxItems: 64
                              minItems: 1
                              type: array
                            cliques:
                              description: It matches only the pods of these cliques.
                              items:
                                maxLength: 63
                                minLength: 1
                                type: string
                              maxItems: 64
                              minItems: 1
                              type: array
                            podConditions:
                              description: It matches only a pod on which one of these conditions is true,
                                such as DisruptionTarget.
                              items:
                                maxLength: 253
                                minLength: 1
                                type: string
                              maxItems: 20
                              minItems: 1
                              type: array
                          required:
                          - action
                          type: object
                        maxItems: 20
                        type: array
                      nodeLostAfter:
                        description: How long a node is NotReady before its pods count as lost. By default
                          gangop waits for Kubernetes to evict them.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration above zero in h, m, s or ms, such as 90s or 1h30m
                          rule: self.matches('^(([0-9]+([.][0-9]+)?)(ns|us|ms|s|m|h))+$') && duration(self)
                            > duration('0s')
                      spares:
                        description: How many more nodes each running gang holds, to take the place of
                          lost ones. Defaults to 0.
                        format: int32
                        maximum: 100
                        minimum: 0
                        type: integer
                      keepFailedGang:
                        description: Leaves all the pods of a Failed gang for debugging. By default only
                          ended pods stay.
                        type: boolean
                      terminationWait:
                        description: How long past its grace period a terminating pod delays the next
                          attempt. Defaults to 1m.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration above zero in h, m, s or ms, such as 90s or 1h30m
                          rule: self.matches('^(([0-9]+([.][0-9]+)?)(ns|us|ms|s|m|h))+$') && duration(self)
                            > duration('0s')
                      forceDeleteAfter:
                        description: How long past its grace period a terminating pod is force deleted.
                          By default, never.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration above zero in h, m, s or ms, such as 90s or 1h30m
                          rule: self.matches('^(([0-9]+([.][0-9]+)?)(ns|us|ms|s|m|h))+$') && duration(self)
                            > duration('0s')
                    type: object
                  topologyConstraint:
                    description: Where each set replica goes. Immutable.
                    properties:
                      topologyName:
                        description: The ClusterTopologyBinding that names the levels. One for the whole
                          set. Without it there are region, zone, nvlink and host.
                        maxLength: 253
                        minLength: 1
                        type: string
                      pack:
                        description: Keeps the pods in one domain of a level.
                        properties:
                          required:
                            description: A level, such as rack. The pods wait until the constraint can
                              be met.
                            maxLength: 63
                            pattern: ^[a-z][a-z0-9-]*$
                            type: string
                          preferred:
                            description: A level at which to meet the constraint where there is capacity.
                            maxLength: 63
                            pattern: ^[a-z][a-z0-9-]*$
                            type: string
                        type: object
                      spread:
                        description: Gives each replica of the set or group a domain of its own.
                        properties:
                          required:
                            description: A level, such as rack. The pods wait until the constraint can
                              be met.
                            maxLength: 63
                            pattern: ^[a-z][a-z0-9-]*$
                            type: string
                          preferred:
                            description: A level at which to meet the constraint where there is capacity.
                            maxLength: 63
                            pattern: ^[a-z][a-z0-9-]*$
                            type: string
                        type: object
                      segments:
                        description: On a clique, keeps each block of consecutive ranks in one domain
                          of a level.
                        properties:
                          size:
                            description: The pods in each segment. It must divide the clique's minAvailable.
                            format: int32
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          pack:
                            description: The level, such as nvlink. The pods wait until each segment fits
                              in one of its domains.
                            maxLength: 63
                            pattern: ^[a-z][a-z0-9-]*$
                            type: string
                        required:
                        - size
                        - pack
                        type: object
                      packDomain:
                        description: The older spelling of pack.required.
                        maxLength: 63
                        pattern: ^[a-z][a-z0-9-]*$
                        type: string
                    type: object
                  resourceClaimTemplates:
                    description: Templates for resourceSharing. Immutable.
                    items:
                      properties:
                        name:
                          description: The name by which resourceSharing refers to this template.
                          maxLength: 253
                          minLength: 1
                          type: string
                        templateSpec:
                          description: The spec of a ResourceClaimTemplate.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      required:
                      - name
                      - templateSpec
                      type: object
                    maxItems: 32
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  resourceSharing:
                    description: Claims that the set's pods share. Immutable.
                    items:
                      properties:
                        name:
                          description: An entry of resourceClaimTemplates, or else a ResourceClaimTemplate
                            object.
                          maxLength: 253
                          minLength: 1
                          type: string
                        namespace:
                          description: The namespace of the ResourceClaimTemplate object. Defaults to
                            the set's.
                          maxLength: 63
                          minLength: 1
                          type: string
                        scope:
                          description: Whether all replicas share one claim, or each has its own.
                          enum:
                          - AllReplicas
                          - PerReplica
                          type: string
                        filter:
                          description: Limits the claim to some children.
                          properties:
                            childCliqueNames:
                              description: Only these cliques get the claim.
                              items:
                                maxLength: 63
                                minLength: 1
                                type: string
                              maxItems: 64
                              type: array
                            childScalingGroupNames:
                              description: Only these scaling groups get the claim.
                              items:
                                maxLength: 63
                                minLength: 1
                                type: string
                              maxItems: 64
                              type: array
                          type: object
                      required:
                      - name
                      - scope
                      type: object
                    maxItems: 32
                    type: array
                  computeDomain:
                    description: Gives each set replica a ComputeDomain. Write it as {}.
                    type: object
                  deviceReadiness:
                    description: What a gang's devices must reach before its pods are bound, and before
                      they start.
                    properties:
                      bindTogether:
                        description: Binds no pod of a gang until all have their devices, by a virtual
                          device of gangop's.
                        type: boolean
                      timeout:
                        description: How long a gang may wait for binding conditions. Defaults to 8m,
                          and is 10m at most.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration above zero in h, m, s or ms, such as 90s or 1h30m
                          rule: self.matches('^(([0-9]+([.][0-9]+)?)(ns|us|ms|s|m|h))+$') && duration(self)
                            > duration('0s')
                      waitFor:
                        description: Device conditions that must be true on all of a gang's NICs before
                          any of its pods starts.
                        items:
                          maxLength: 253
                          minLength: 1
                          type: string
                        maxItems: 8
                        type: array
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .timeout
                      message: 'timeout is past the 10m at which the scheduler gives up: lower it'
                      rule: '!has(self.timeout) || duration(self.timeout) <= duration(''10m'')'
                  preflight:
                    description: A container that tests each attempt's minimum, pod to pod, before any
                      workload starts.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - cliques
                type: object
                x-kubernetes-validations:
                - fieldPath: .podCliqueScalingGroups
                  message: 'cliqueNames has an unknown clique: use names from spec.template.cliques'
                  messageExpression: '''cliqueNames has the unknown clique %s: use names from spec.template.cliques''
                    .format([self.podCliqueScalingGroups.map(g, g.cliqueNames.filter(n, !self.cliques.exists(c,
                    c.name == n))) .filter(names, size(names) > 0)[0][0]])'
                  rule: '!has(self.podCliqueScalingGroups) || self.podCliqueScalingGroups.all(g, g.cliqueNames.all(n,
                    self.cliques.exists(c, c.name == n)))'
                - fieldPath: .cliques
                  message: 'under this cliqueStartupType, the order of cliques is immutable: restore it,
                    or delete the PodCliqueSet and create it again'
                  rule: self.cliqueStartupType == 'CliqueStartupTypeAnyOrder' || self.cliques.map(c, c.name).filter(n,
                    oldSelf.cliques.exists(o, o.name == n)) == oldSelf.cliques.map(c, c.name).filter(n,
                    self.cliques.exists(o, o.name == n))
                - fieldPath: .cliqueStartupType
                  message: 'cliqueStartupType is immutable: restore it, or delete the PodCliqueSet and
                    create it again'
                  rule: has(self.cliqueStartupType) == has(oldSelf.cliqueStartupType) && (!has(self.cliqueStartupType)
                    || self.cliqueStartupType == oldSelf.cliqueStartupType)
                - fieldPath: .topologyConstraint
                  message: 'topologyConstraint is immutable: restore it, or delete the PodCliqueSet and
                    create it again'
                  rule: has(self.topologyConstraint) == has(oldSelf.topologyConstraint) && (!has(self.topologyConstraint)
                    || self.topologyConstraint == oldSelf.topologyConstraint)
                - fieldPath: .resourceSharing
                  message: 'resourceSharing is immutable: restore it, or delete the PodCliqueSet and create
                    it again'
                  rule: has(self.resourceSharing) == has(oldSelf.resourceSharing) && (!has(self.resourceSharing)
                    || self.resourceSharing == oldSelf.resourceSharing)
                - fieldPath: .resourceClaimTemplates
                  message: 'resourceClaimTemplates is immutable: restore it, or delete the PodCliqueSet
                    and create it again'
                  rule: has(self.resourceClaimTemplates) == has(oldSelf.resourceClaimTemplates) && (!has(self.resourceClaimTemplates)
                    || self.resourceClaimTemplates == oldSelf.resourceClaimTemplates)
            required:
            - template
            type: object
            x-kubernetes-validations:
            - fieldPath: .completion
              message: 'whether a set has completion is immutable: restore it, or delete the PodCliqueSet
                and create it again'
              rule: has(self.completion) == has(oldSelf.completion)
          status:
            description: What gangop last saw.
            properties:
              observedGeneration:
                description: The generation that this status describes.
                type: integer
              conditions:
                description: Accepted, Scheduled, Ready and Updated. Suspended, Complete and Failed where
                  they apply.
                items:
                  properties:
                    type:
                      description: What the condition is about.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    message:
                      description: The numbers behind the reason, and the remedy.
                      type: string
                    observedGeneration:
                      description: The generation that the condition describes.
                      type: integer
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              reason:
                description: What the set waits for, surplus pods included. Absent when it waits for nothing.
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
              firstResourceVersion:
                description: The resourceVersion that gangop first saw. It orders sets that were created
                  in one second.
                type: integer
              replicas:
                description: Set replicas that exist.
                default: 0
                type: integer
              replicaIndices:
                description: Their indices. Absent unless a scale-in has left gaps.
                items:
                  type: integer
                type: array
              availableReplicas:
                description: Set replicas in which every standalone clique and group has minAvailable
                  ready.
                default: 0
                type: integer
              updatedReplicas:
                description: Set replicas whose pods all have the current template.
                default: 0
                type: integer
              gangs:
                description: Gangs, base and scaled.
                default: 0
                type: integer
              runningGangs:
                description: Gangs that have their minimum ready.
                default: 0
                type: integer
              pods:
                description: Pods that the set should have.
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
                description: The ComputeDomains that the set's pods claim.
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
              revision:
                description: The ControllerRevision that the pods have, or are being brought to.
                type: string
              stableRevision:
                description: The last revision that the whole set ran, which it falls back on in a stalled
                  rollout.
                type: string
              rollout:
                description: The rollout that is under way.
                properties:
                  remaining:
                    description: Pods, group replicas or set replicas that are outdated, or replaced and
                      not yet ready.
                    type: integer
                  done:
                    description: Those of the changed cliques and groups that are ready on the new revision.
                    default: 0
                    type: integer
                  progressedAt:
                    description: When one more was last done, or the rollout began or was resumed.
                    format: date-time
                    type: string
                  startedAt:
                    description: When the rollout to this revision began.
                    format: date-time
                    type: string
                  paused:
                    description: Whether the rollout is paused.
                    type: boolean
                  surged:
                    description: The cliques and groups, or the set, for which the default surge has had
                      nodes. These are no longer replaced in place.
                    items:
                      type: string
                    type: array
                  inPlaceAt:
                    description: When gangop stops waiting for the default surge to get nodes, and replaces
                      in place.
                    format: date-time
                    type: string
                  repaired:
                    description: Whether the units that were broken when it began have been given the
                      new revision.
                    type: boolean
                required:
                - remaining
                - progressedAt
                type: object
              restarts:
                description: How often its gangs have restarted after a failure.
                type: integer
              startedAt:
                description: In a set with spec.completion, when its first gang was released.
                format: date-time
                type: string
              finishedAt:
                description: In a set with spec.completion, when it succeeded or failed. That is final.
                format: date-time
                type: string
              hpaPodSelector:
                description: Selects one pod of each set replica, so that an autoscaler counts in replicas.
                type: string
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: 'metadata.name is part of Service names and hostnames: start it with a letter, and
            use only a-z, 0-9 and inner hyphens'
          rule: self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')
        - message: 'the hostname <set>-<i>[-<group>-<j>]-<clique>-<k> would be longer than 63 characters
            at the largest index: shorten metadata.name, or the name of the group or clique'
          rule: 'self.spec.template.cliques.all(c, size(self.metadata.name) + (self.spec.replicas <= 10
            ? 1 : self.spec.replicas <= 100 ? 2 : self.spec.replicas <= 1000 ? 3 : self.spec.replicas
            <= 10000 ? 4 : 5) + size(c.name) + (c.spec.replicas <= 10 ? 1 : c.spec.replicas <= 100 ? 2
            : c.spec.replicas <= 1000 ? 3 : c.spec.replicas <= 10000 ? 4 : 5) + 3 <= 63 && (!has(self.spec.template.podCliqueScalingGroups)
            || self.spec.template.podCliqueScalingGroups.all(g, !(c.name in g.cliqueNames) || size(self.metadata.name)
            + (self.spec.replicas <= 10 ? 1 : self.spec.replicas <= 100 ? 2 : self.spec.replicas <= 1000
            ? 3 : self.spec.replicas <= 10000 ? 4 : 5) + size(g.name) + (g.replicas <= 10 ? 1 : g.replicas
            <= 100 ? 2 : g.replicas <= 1000 ? 3 : g.replicas <= 10000 ? 4 : 5) + size(c.name) + (c.spec.replicas
            <= 10 ? 1 : c.spec.replicas <= 100 ? 2 : c.spec.replicas <= 1000 ? 3 : c.spec.replicas <=
            10000 ? 4 : 5) + 5 <= 63)))'
