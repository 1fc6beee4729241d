{{- define "gpuvitals.name" -}}
{{ contains .Chart.Name .Release.Name | ternary .Release.Name (print .Release.Name "-" .Chart.Name) | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "gpuvitals.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the root context, a suffix for the name, and further labels. */}}
{{- define "gpuvitals.metadata" -}}
{{- $root := index . 0 -}}
metadata:
  name: {{ include "gpuvitals.name" $root }}{{ index . 1 }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels:
    {{- include "gpuvitals.selector" $root | nindent 4 }}
    app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
    app.kubernetes.io/managed-by: {{ $root.Release.Service }}
    {{- range $name, $value := index . 2 }}
    {{ $name }}: {{ $value | quote }}
    {{- end }}
{{- end }}
