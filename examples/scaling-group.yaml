# A router and three model replicas of two pods each. The router and the first replica are the base
# gang. The other two are scaled gangs. To add a fourth: kubectl scale pcsg serving-0-model --replicas 4
apiVersion: gangop.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: serving
spec:
  replicas: 1
  template:
    cliques:
      - name: router
        spec:
          replicas: 2
          minAvailable: 1 # The second router is surplus.
          podSpec:
            containers:
              - name: main
                image: busybox:1.37
                command: [sleep, infinity]
      - name: leader
        spec:
          podSpec: &shard
            containers:
              - name: main
                image: busybox:1.37
                command: [sleep, infinity]
                resources:
                  limits:
                    nvidia.com/gpu: 4
      - name: worker
        spec:
          podSpec: *shard
    podCliqueScalingGroups:
      - name: model
        cliqueNames: [leader, worker]
        replicas: 3
        minAvailable: 1
