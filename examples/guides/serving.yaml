apiVersion: gangop.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: chat
spec:
  replicas: 1
  updateStrategy: {maxSurge: 1, maxUnavailable: 0}
  template:
    podCliqueScalingGroups:
      - name: prefill
        cliqueNames: [p]
        replicas: 1
        onMemberLoss: RestartGang
        topologyConstraint: {pack: {required: nvlink}}
      - name: decode
        cliqueNames: [d]
        replicas: 2
        onMemberLoss: RestartGang
        topologyConstraint: {pack: {required: nvlink}}
    cliques:
      - name: p
        spec:
          replicas: 2 # One copy of the model spans two nodes.
          podSpec: &engine
            containers:
              - name: main
                image: registry.example.com/engine:v1
                args:
                  - --nnodes=$(GANGOP_WORLD_SIZE)
                  - --node-rank=$(GANGOP_RANK)
                  - --dist-init-addr=$(GANGOP_LEADER_ADDRESS):5000
                readinessProbe: {tcpSocket: {port: 8000}}
                resources: {limits: {nvidia.com/gpu: 4}}
      - name: d
        spec:
          replicas: 2
          podSpec: *engine
      - name: router
        spec:
          replicas: 2
          minAvailable: 1
          podSpec:
            containers:
              - name: main
                image: registry.example.com/router:v1
---
apiVersion: v1
kind: Service
metadata:
  name: chat
spec:
  selector: {gangop.io/podcliqueset: chat, gangop.io/clique: router}
  ports: [{port: 8000}]
