# Two model replicas. Each stays within one NVLink domain, and they take different domains if there
# is room. The whole service stays in one zone.
apiVersion: gangop.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: topology
spec:
  replicas: 1
  template:
    topologyConstraint:
      pack: {required: zone}
    cliques:
      - name: shard
        spec:
          replicas: 4
          podSpec:
            containers:
              - name: main
                image: busybox:1.37
                command: [sleep, infinity]
                resources:
                  limits:
                    nvidia.com/gpu: 4
    podCliqueScalingGroups:
      - name: model
        cliqueNames: [shard]
        replicas: 2
        topologyConstraint:
          pack: {required: nvlink}
          spread: {preferred: nvlink}
