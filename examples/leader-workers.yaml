# Two copies of a leader with three workers. Each copy is a gang, with ranks 0 to 3.
apiVersion: gangop.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: leader-workers
spec:
  replicas: 2
  template:
    cliques:
      - name: leader
        spec:
          podSpec: &rank
            containers:
              - name: main
                image: busybox:1.37
                command:
                  - sh
                  - -c
                  - echo "rank $GANGOP_RANK of $GANGOP_WORLD_SIZE, led by $GANGOP_LEADER_ADDRESS";
                    exec sleep infinity
                resources:
                  limits:
                    nvidia.com/gpu: 4
      - name: worker
        spec:
          replicas: 3
          podSpec: *rank
