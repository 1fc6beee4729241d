{{- $host := .Values.hostAccess }}
{{- if and .Values.hostPID (not $host) }}{{ fail "hostPID needs hostAccess=true" }}{{ end }}
{{- /* YAML reads a bare off as false. */}}
{{- $env := dict
  "GPUVITALS_BENCH_EVERY" (and $host .Values.benchEvery | default "off")
  "GPUVITALS_RETENTION_SIZE" .Values.retentionSize
  "GPUVITALS_PROBE_EXIT_WHEN_DENIED" "true" }}
{{- if $host }}
{{- $_ := set $env "GPUVITALS_RUN_DIR" "/run/gpuvitals" }}
{{- $_ := set $env "GPUVITALS_WORKLOADS_KUBELET_SOCKET" "/var/lib/kubelet/pod-resources/kubelet.sock" }}
{{- end }}
{{- if .Values.push.tokenSecret }}
{{- $_ := set $env "GPUVITALS_PUSH_LISTEN_ADDRESS" ":9481" }}
{{- $_ := set $env "GPUVITALS_PUSH_TOKEN_FILE" "/etc/gpuvitals/push/token" }}
{{- end }}
{{- if .Values.web.configSecret }}
{{- $_ := set $env "GPUVITALS_WEB_CONFIG_FILE" "/etc/gpuvitals/web/web.yml" }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
{{ include "gpuvitals.metadata" (list . "" dict) }}
spec:
  selector:
    matchLabels: {{- include "gpuvitals.selector" . | nindent 6 }}
  updateStrategy:
    rollingUpdate: { maxUnavailable: 10% }
  template:
    metadata:
      labels: {{- include "gpuvitals.selector" . | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      # The variables for a Service named gpuvitals would look like settings.
      enableServiceLinks: false
      hostPID: {{ .Values.hostPID }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson (.Values.nodeSelector | default dict) }}
      tolerations: {{ toJson (.Values.tolerations | default list) }}
      securityContext:
        runAsNonRoot: {{ not $host }}
        runAsUser: {{ ternary 0 65532 $host }}
        runAsGroup: {{ ternary 0 65532 $host }}
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: gpuvitals
          image: "{{ required "build the Dockerfile, push the image, and name it with --set image.repository=..." .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          env:
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
            {{- range $name, $value := mergeOverwrite $env .Values.env }}
            - { name: {{ quote $name }}, value: {{ quote $value }} }
            {{- end }}
          ports:
            - { name: metrics, containerPort: 9480 }
          livenessProbe:
            httpGet: { path: /-/healthy, port: metrics }
            periodSeconds: 30
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /-/ready, port: metrics }
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: history, mountPath: /var/lib/gpuvitals }
            {{- if $host }}
            - { name: run, mountPath: /run/gpuvitals }
            - { name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true }
            {{- end }}
            {{- if .Values.hostPID }}
            - { name: container-logs, mountPath: /var/log/containers, readOnly: true }
            {{- end }}
            {{- if .Values.push.tokenSecret }}
            - { name: token, mountPath: /etc/gpuvitals/push, readOnly: true }
            {{- end }}
            {{- if .Values.web.configSecret }}
            - { name: web, mountPath: /etc/gpuvitals/web, readOnly: true }
            {{- end }}
      volumes:
        {{- if $host }}
        - { name: history, hostPath: { path: /var/lib/gpuvitals, type: DirectoryOrCreate } }
        - { name: run, hostPath: { path: /run/gpuvitals, type: DirectoryOrCreate } }
        # The directory, since the kubelet makes a new socket at each start.
        - { name: pod-resources, hostPath: { path: {{ quote .Values.podResourcesDir }}, type: Directory } }
        {{- else }}
        - { name: history, emptyDir: {} }
        {{- end }}
        {{- if .Values.hostPID }}
        - { name: container-logs, hostPath: { path: /var/log/containers, type: Directory } }
        {{- end }}
        {{- with .Values.push.tokenSecret }}
        - { name: token, secret: { secretName: {{ quote . }} } }
        {{- end }}
        {{- with .Values.web.configSecret }}
        - { name: web, secret: { secretName: {{ quote . }} } }
        {{- end }}
