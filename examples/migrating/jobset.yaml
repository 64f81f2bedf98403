# In JobSet's format: a preparation, then a server, and two Jobs that fetch from it by its hostname.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: sweep
spec:
  successPolicy: {operator: All, targetReplicatedJobs: [trial]}
  failurePolicy: {maxRestarts: 2}
  replicatedJobs:
    - name: prepare
      template:
        spec:
          backoffLimit: 0
          template:
            spec:
              restartPolicy: Never
              containers:
                - {name: main, image: busybox:1.37, command: [sleep, "3"]}
    - name: server
      dependsOn: [{name: prepare, status: Ready}]
      template:
        spec:
          backoffLimit: 0
          template:
            spec:
              restartPolicy: Never
              terminationGracePeriodSeconds: 1
              containers:
                - name: main
                  image: busybox:1.37
                  command: [sh, -c, "hostname >/tmp/name; exec httpd -f -p 8000 -h /tmp"]
    - name: trial
      replicas: 2
      dependsOn: [{name: server, status: Ready}]
      template:
        spec:
          backoffLimit: 0
          template:
            spec:
              restartPolicy: Never
              containers:
                - name: main
                  image: busybox:1.37
                  env:
                    - name: JOB
                      valueFrom:
                        fieldRef:
                          fieldPath: metadata.annotations['jobset.sigs.k8s.io/job-index']
                  command:
                    - sh
                    - -c
                    - |
                      echo "job $JOB, pod $JOB_COMPLETION_INDEX"
                      until wget -qO- http://sweep-server-0-0.sweep:8000/name; do sleep 1; done
