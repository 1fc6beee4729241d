apiVersion: v1
kind: Service
{{ include "gpuvitals.metadata" (list . "" dict) }}
spec:
  clusterIP: None
  selector: {{- include "gpuvitals.selector" . | nindent 4 }}
  ports:
    - { name: metrics, port: 9480, targetPort: metrics }
{{- if .Values.push.tokenSecret }}
---
apiVersion: v1
kind: Service
{{ include "gpuvitals.metadata" (list . "-push" dict) }}
spec:
  # A run's pushes must all reach one daemon: that of its own node.
  internalTrafficPolicy: Local
  selector: {{- include "gpuvitals.selector" . | nindent 4 }}
  ports:
    - { name: push, port: 9481 }
{{- end }}
