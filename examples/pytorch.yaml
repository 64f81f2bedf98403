# A PyTorch run on 4 nodes of 4 GPUs. torchrun gets its rank and its leader from gangop. If any rank
# is lost, all 4 restart from the last checkpoint.
# To wait for the end: kubectl wait pcs/train --for=condition=Complete
apiVersion: gangop.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: train
spec:
  replicas: 1
  completion:
    deadline: 24h
    cleanupAfter: 1h
  template:
    recovery:
      maxRestarts: 3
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
                image: pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime
                command:
                  - torchrun
                  - --nnodes=$(GANGOP_WORLD_SIZE)
                  - --node-rank=$(GANGOP_RANK)
                  - --master-addr=$(GANGOP_LEADER_ADDRESS)
                  - --master-port=29500
                  - --nproc-per-node=4
                  - --no-python
                  - python
                  - -c
                  - |
                    import os, torch, torch.distributed as dist
                    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
                    dist.init_process_group("nccl")
                    model = torch.nn.Linear(64, 1, device="cuda")
                    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
                    path, done = "/checkpoints/last.pt", 0
                    if os.path.exists(path):
                        done, weights = torch.load(path, map_location="cuda")
                        model.load_state_dict(weights)
                    print("rank", dist.get_rank(), "starts after step", done)
                    shared = torch.nn.parallel.DistributedDataParallel(model)
                    for step in range(done + 1, 1001):
                        batch = torch.randn(256, 64, device="cuda")
                        loss = (shared(batch) - batch.sum(1, keepdim=True)).square().mean()
                        optimizer.zero_grad()
                        loss.backward()
                        optimizer.step()
                        if step % 100 == 0:
                            print("step", step, "loss", loss.item())
                            if dist.get_rank() == 0:  # A crash must not leave half a file.
                                torch.save((step, model.state_dict()), path + ".new")
                                os.replace(path + ".new", path)
                    dist.destroy_process_group()
                terminationMessagePolicy: FallbackToLogsOnError # Shown in the gang's lastFailure.
                resources:
                  limits:
                    nvidia.com/gpu: 4
                volumeMounts:
                  - {name: shm, mountPath: /dev/shm}
                  - {name: checkpoints, mountPath: /checkpoints}
            volumes:
              - name: shm
                emptyDir: {medium: Memory}
              - name: checkpoints # Storage that all nodes mount. A ReadWriteMany claim does too.
                hostPath: {path: /srv/shared/train, type: DirectoryOrCreate}
