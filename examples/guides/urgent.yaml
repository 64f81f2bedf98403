apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: production
value: 1000
---
apiVersion: gangop.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: urgent
spec:
  replicas: 1
  template:
    priorityClassName: production
    cliques:
      - name: worker
        spec:
          replicas: 2
          podSpec:
            containers:
              - name: main
                image: busybox:1.37
                command: [sleep, infinity]
                resources: {limits: {nvidia.com/gpu: 4}}
