apiVersion: gangop.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: hello
spec:
  replicas: 1
  template:
    topologyConstraint:
      pack: {required: nvlink} # All four pods go on one NVLink rack.
    cliques:
      - name: worker
        spec:
          replicas: 4
          podSpec:
            containers:
              - name: main
                image: busybox:1.37
                command: [sleep, infinity]
                resources: {limits: {nvidia.com/gpu: 4}}
