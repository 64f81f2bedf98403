# No image is published. Build one from the Dockerfile, and push it to your registry.
image: gangop:0.1.0
# Such as [{name: my-registry}].
imagePullSecrets: []
replicas: 2
# The namespaces in which gangop acts and may write. Empty for all.
watchNamespaces: []
# Whether a gang that does not fit asks a node autoscaler for nodes.
nodeRequests: true
# The operator's settings, such as GANGOP_LOG_FORMAT: json, and OpenTelemetry's.
# The mode of NVIDIA's driver is detected. GANGOP_COMPUTE_DOMAIN_MODE overrides it.
env: {}
resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {memory: 2Gi}
nodeSelector: {}
tolerations: []
priorityClassName: ""
