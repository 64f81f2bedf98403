apiVersion: gangop.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: run
spec:
  replicas: 1
  completion: {deadline: 24h}
  template:
    recovery:
      maxRestarts: 3
      rules:
        - {exitCodes: [42], action: Fail} # Our script exits with 42 on a bad configuration.
    topologyConstraint:
      pack: {preferred: nvlink}
    cliques:
      - name: node
        spec:
          replicas: 4
          podSpec:
            restartPolicy: Never
            containers:
              - name: main
                image: registry.example.com/trainer:v1
                command:
                  - torchrun
                  - --nnodes=$(GANGOP_WORLD_SIZE)
                  - --node-rank=$(GANGOP_RANK)
                  - --master-addr=$(GANGOP_LEADER_ADDRESS)
                  - --nproc-per-node=4
                  - train.py
                resources: {limits: {nvidia.com/gpu: 4}}
