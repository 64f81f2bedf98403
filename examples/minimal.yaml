# The smallest set: two pods that are released together.
apiVersion: gangop.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: minimal
spec:
  replicas: 1
  template:
    cliques:
      - name: worker
        spec:
          replicas: 2
          podSpec:
            containers:
              - name: main
                image: busybox:1.37
                command: [sleep, infinity]
