{{/*
The variable by which a component finds the kept logs. It is empty if they are off.
An upgrade with --reuse-values brings no new defaults, so none of the values under `logs` need exist.
*/}}
{{- define "meitner.logsEnv" -}}
- {name: MEITNER_LOGS_URL, value: {{ dig "enabled" true (.Values.logs | default dict) | ternary "http://storagesvc" "" | quote }}}
{{- end }}

{{/* storagesvc's flags for the logs. */}}
{{- define "meitner.logsFlags" -}}
{{- $logs := .Values.logs | default dict -}}
- --logs={{ dig "enabled" true $logs }}
{{- with $logs.retention }}
- --logs-keep={{ . }}
{{- end }}
{{- with $logs.sizeMib }}
- --logs-max-mib={{ int64 . }}
{{- end }}
{{- with $logs.otlpEndpoint }}
- {{ printf "--logs-otlp-endpoint=%s" . | quote }}
{{- end }}
{{- end }}
