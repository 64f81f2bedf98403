# Generated from gangop/api by `make crds`. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podcliquescalinggroups.gangop.io
spec:
  group: gangop.io
  scope: Namespaced
  names:
    kind: PodCliqueScalingGroup
    listKind: PodCliqueScalingGroupList
    plural: podcliquescalinggroups
    singular: podcliquescalinggroup
    shortNames:
    - pcsg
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
        labelSelectorPath: .status.selector
    additionalPrinterColumns:
    - name: Replicas
      type: integer
      jsonPath: .spec.replicas
    - name: Min
      type: integer
      jsonPath: .spec.minAvailable
    - name: Scheduled
      type: integer
      jsonPath: .status.scheduledReplicas
    - name: Available
      type: integer
      jsonPath: .status.availableReplicas
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: The scale and the counts of a scaling group in one replica of a PodCliqueSet.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The number of group replicas.
            properties:
              replicas:
                description: The scale, and the one field here that you may change. 0 means idle.
                format: int32
                maximum: 100000
                minimum: 0
                type: integer
              minAvailable:
                description: The smallest scale above 0, from the set's template.
                format: int32
                maximum: 100000
                minimum: 1
                type: integer
              templateReplicas:
                description: The template's replicas when last seen. When that changes, it overrides the
                  scale.
                format: int32
                maximum: 100000
                minimum: 0
                type: integer
            required:
            - replicas
            - minAvailable
            - templateReplicas
            type: object
            x-kubernetes-validations:
            - fieldPath: .replicas
              message: 'replicas is below minAvailable: scale to at least minAvailable, or to 0 for idle'
              messageExpression: '''replicas %d is below minAvailable %d: scale to at least %d, or to
                0 for idle'' .format([self.replicas, self.minAvailable, self.minAvailable])'
              rule: self.replicas == 0 || self.replicas >= self.minAvailable
          status:
            description: What gangop last saw.
            properties:
              observedGeneration:
                description: The generation that this status describes.
                type: integer
              acceptedReplicas:
                description: The last scale that was accepted. It stays in effect while spec.replicas
                  is refused.
                format: int32
                maximum: 100000
                minimum: 0
                type: integer
              replicas:
                description: Live pods of a clique, or replicas of a group that have a live pod.
                default: 0
                type: integer
              scheduledReplicas:
                description: Bound pods of a clique, or replicas of a group whose minimum is bound.
                default: 0
                type: integer
              updatedReplicas:
                description: Pods or group replicas that have the current template.
                default: 0
                type: integer
              availableReplicas:
                description: Group replicas whose minimum is ready.
                default: 0
                type: integer
              replicaIndices:
                description: The indices of the group's replicas. Absent unless a scale-in has left gaps.
                items:
                  type: integer
                type: array
              selector:
                description: Selects one pod of each group replica, so that an autoscaler counts in replicas.
                type: string
            type: object
        required:
        - spec
        type: object
