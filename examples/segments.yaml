# A run that is larger than a rack. Ranks 0 to 3, 4 to 7 and 8 to 11 each share an NVLink domain,
# and the whole run stays in one zone.
apiVersion: gangop.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: segments
spec:
  replicas: 1
  template:
    cliques:
      - name: trainer
        topologyConstraint:
          pack: {required: zone}
          segments: {size: 4, pack: nvlink}
        spec:
          replicas: 12
          podSpec:
            containers:
              - name: main
                image: busybox:1.37
                command: [sleep, infinity]
                resources:
                  limits:
                    nvidia.com/gpu: 4
