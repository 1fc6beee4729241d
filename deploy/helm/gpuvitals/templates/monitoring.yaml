{{- $operator := .Capabilities.APIVersions.Has "monitoring.coreos.com/v1" }}
{{- if and $operator .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "gpuvitals.metadata" (list . "" .Values.serviceMonitor.labels) }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "gpuvitals.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      {{- range $name, $value := .Values.serviceMonitor.endpoint }}
      {{ $name }}: {{ toJson $value }}
      {{- end }}
      # Namespace, pod and container are a workload's, never the daemon's own.
      honorLabels: true
      relabelings:
        - { action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance }
        - { action: labeldrop, regex: namespace|pod|container|service|endpoint }
{{- end }}
{{- if and $operator .Values.rules.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "gpuvitals.metadata" (list . "" .Values.rules.labels) }}
spec: {{- .Files.Get "rules.yml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboards.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "gpuvitals.metadata" (list . "-dashboards" .Values.dashboards.labels) }}
data:
  {{- range $path, $_ := .Files.Glob "dashboards/*.json" }}
  gpuvitals-{{ base $path }}: {{ $.Files.Get $path | fromJson | toJson | quote }}
  {{- end }}
{{- end }}
