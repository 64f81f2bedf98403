# Generated from gangop/api by `make crds`. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clustertopologybindings.gangop.io
spec:
  group: gangop.io
  scope: Cluster
  names:
    kind: ClusterTopologyBinding
    listKind: ClusterTopologyBindingList
    plural: clustertopologybindings
    singular: clustertopologybinding
    shortNames:
    - ct
    categories:
    - gangop
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {}
    additionalPrinterColumns:
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Names the topology levels that PodCliqueSets can pack into and spread over.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The levels.
            properties:
              levels:
                description: The levels, broadest first.
                items:
                  properties:
                    domain:
                      description: The name that topology constraints use, such as rack.
                      maxLength: 63
                      pattern: ^[a-z][a-z0-9-]*$
                      type: string
                    key:
                      description: The node label whose value tells the domains apart. Values must be
                        unique cluster-wide.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                      type: string
                  required:
                  - domain
                  - key
                  type: object
                maxItems: 16
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: 'two levels have the same domain or key: remove one'
                  rule: self.all(a, self.exists_one(b, a.key == b.key) && self.exists_one(b, a.domain
                    == b.domain))
              schedulerTopologyBindings:
                description: Topology objects that other schedulers already have.
                items:
                  properties:
                    schedulerName:
                      description: The scheduler. Only kai-scheduler has topology objects.
                      maxLength: 253
                      minLength: 1
                      type: string
                    topologyReference:
                      description: Its own topology object, to use in place of one that gangop makes.
                      maxLength: 253
                      minLength: 1
                      type: string
                  required:
                  - schedulerName
                  - topologyReference
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - schedulerName
                x-kubernetes-list-type: map
            required:
            - levels
            type: object
        required:
        - spec
        type: object
