# Two ranks that each keep a cache on a volume of their own, through restarts and rollouts.
apiVersion: gangop.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: cached
spec:
  replicas: 1
  template:
    cliques:
      - name: worker
        volumeClaimTemplates:
          - metadata:
              name: cache
            spec:  # With no storageClassName, it is of the cluster's default class.
              accessModes: [ReadWriteOnce]
              resources:
                requests:
                  storage: 1Gi
        persistentVolumeClaimRetentionPolicy:
          whenDeleted: Retain
          whenScaled: Delete
        spec:
          replicas: 2
          podSpec:
            containers:
              - name: main
                image: busybox:1.37
                command:
                  - sh
                  - -c
                  - echo "rank $GANGOP_RANK started at $(date)" >> /cache/starts;
                    cat /cache/starts; exec sleep infinity
                volumeMounts:
                  - name: cache
                    mountPath: /cache
