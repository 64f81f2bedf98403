# In the Training Operator's format: torchrun finds its peers from the environment alone.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: allreduce
spec:
  nprocPerNode: "1"
  runPolicy: {backoffLimit: 2, cleanPodPolicy: Running}
  pytorchReplicaSpecs:
    Master: &role
      replicas: 1
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - name: pytorch
              image: pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime
              command:
                - torchrun
                - --no-python
                - python
                - -c
                - |
                  import torch
                  import torch.distributed as dist

                  dist.init_process_group("gloo")
                  total = torch.tensor(dist.get_rank() + 1)
                  dist.all_reduce(total)
                  print(f"the sum of {dist.get_world_size()} ranks is {total}")
                  dist.destroy_process_group()
    Worker: *role
