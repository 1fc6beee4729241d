image:
  # Where you pushed the image of the Dockerfile.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullSecrets: []

# Mounts the kubelet's pod-resources socket, /run/gpuvitals and /var/lib/gpuvitals from the node, and runs
# as user 0 without capabilities. If false, the pod meets the "restricted" Pod Security Standard, but
# names no pods, loses its history when it is deleted, and runs no benchmarks.
hostAccess: true
podResourcesDir: /var/lib/kubelet/pod-resources
# Shares the node's process ids, to split a GPU's memory, time and energy among the pods that use it.
hostPID: false

# Time between benchmark runs on a GPU that no pod holds, or "off".
benchEvery: 6h
retentionSize: 2GiB
# Any other settings, such as GPUVITALS_METRIC_NAMES: native,dcgm-4.8
env: {}

web:
  # A Secret with the key "web.yml" and the files that it names, for TLS and passwords on the scrape port.
  configSecret: ""
push:
  # A Secret with the key "token". With it, pods push to their own node's daemon through the Service NAME-push.
  tokenSecret: ""

# These two need the Prometheus Operator, and are left out of a cluster that does not have it.
serviceMonitor:
  enabled: true
  # Further fields of the endpoint, such as scheme, tlsConfig and basicAuth.
  endpoint: { interval: 15s }
  labels: {}
rules:
  enabled: true
  labels: {}
# A ConfigMap for the dashboard sidecar of Grafana's chart.
dashboards:
  enabled: true
  labels:
    grafana_dashboard: "1"

# The pod asks for no nvidia.com/gpu. This runtime shows it all GPUs; use "" if it is the default one.
runtimeClassName: nvidia
nodeSelector:
  nvidia.com/gpu.present: "true"
tolerations:
  - { key: nvidia.com/gpu, operator: Exists }
priorityClassName: ""
# No memory limit: a benchmark's CUDA context briefly needs far more than the daemon.
resources:
  requests: { cpu: 20m, memory: 128Mi }
