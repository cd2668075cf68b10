{{- $metadata := dict "name" "meitner" "namespace" .Release.Namespace "labels" (merge (include "meitner.labels" . | fromYaml) .Values.monitoring.labels) }}
{{- if .Values.monitoring.prometheusOperator }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: meitner}
  podMetricsEndpoints:
    - port: metrics
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- toYaml $metadata | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.grafanaDashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- merge (dict "name" "meitner-dashboard" "labels" (dict "grafana_dashboard" "1")) $metadata | toYaml | nindent 2 }}
data:
  meitner.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
