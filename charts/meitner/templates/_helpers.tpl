{{/* The platform image, which holds `meitner` and `meitner-fetcher`. */}}
{{- define "meitner.image" -}}
{{- with .Values.image -}}
{{- if .digest }}{{ .repository }}@{{ .digest }}{{ else }}{{ .repository }}:{{ .tag }}{{ end -}}
{{- end -}}
{{- end }}

{{/* Labels for every object. They name the chart's version, so selectors must not use them. */}}
{{- define "meitner.labels" -}}
app.kubernetes.io/name: meitner
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* The two security contexts meet the `restricted` Pod Security Standard. */}}
{{- define "meitner.podSecurityContext" -}}
{{ toYaml .Values.podSecurityContext }}
{{- end }}

{{- define "meitner.containerSecurityContext" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
{{- end }}

{{/* The fields that every component's pod spec shares. */}}
{{- define "meitner.podSpec" -}}
securityContext:
  {{- include "meitner.podSecurityContext" . | nindent 2 }}
# Service links would set variables such as ROUTER_PORT, which could pass for settings.
enableServiceLinks: false
{{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
{{- with get $.Values $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{/* The fields that every component's container shares. */}}
{{- define "meitner.container" -}}
image: {{ include "meitner.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  {{- include "meitner.containerSecurityContext" . | nindent 2 }}
{{- end }}

{{/* The variables that every component reads. */}}
{{- define "meitner.env" -}}
- name: FISSION_INTERNAL_AUTH_SECRET
  valueFrom:
    secretKeyRef: {name: fission-internal-auth, key: secret}
- name: FISSION_INTERNAL_AUTH_SECRET_OLD
  valueFrom:
    secretKeyRef: {name: fission-internal-auth, key: oldSecret, optional: true}
- name: POD_NAME
  valueFrom:
    fieldRef: {fieldPath: metadata.name}
- name: POD_NAMESPACE
  valueFrom:
    fieldRef: {fieldPath: metadata.namespace}
- name: RUST_LOG
  value: {{ .Values.logLevel | quote }}
{{- end }}

{{/* Annotations for every component's pods: keys given by value roll the pods when they change. */}}
{{- define "meitner.podAnnotations" -}}
meitner.dev/internal-auth: {{ list .Values.internalAuth.secret .Values.internalAuth.oldSecret | toJson | sha256sum | trunc 8 | quote }}
{{- with .Values.podAnnotations }}
{{ toYaml . }}
{{- end }}
{{- end }}
