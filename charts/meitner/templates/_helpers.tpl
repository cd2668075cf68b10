{{/* The platform image, which every component and the fetcher run from. */}}
{{- define "meitner.image" -}}
{{- with .Values.image -}}
{{- if .digest }}{{ .repository }}@{{ .digest }}{{ else }}{{ .repository }}:{{ .tag }}{{ end -}}
{{- end -}}
{{- end }}

{{/* The images of the runtimes, as JSON. One that is not set is beside the platform image, and has its tag. */}}
{{- define "meitner.runtimes" -}}
{{- $prefix := regexReplaceAll "[^/]*$" .Values.image.repository "" }}
{{- $all := dict }}
{{- range $name := list "node" "python" "go" "binary" }}
{{- $given := get ($.Values.runtimes | default dict) $name | default dict }}
{{- $image := $given.image | default (printf "%senv-%s:%v" $prefix $name $.Values.image.tag) }}
{{- $builder := $given.builder | default (printf "%sbuilder-%s:%v" $prefix $name $.Values.image.tag) }}
{{- $_ := set $all $name (dict "image" $image "builder" $builder) }}
{{- end }}
{{- toJson $all }}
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
{{- $context := deepCopy (.Values.podSecurityContext | default dict) }}
{{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
{{- range $field := list "runAsUser" "runAsGroup" "fsGroup" }}
{{- if eq (int (get $context $field)) 10001 }}
{{- $_ := unset $context $field }}
{{- end }}
{{- end }}
{{- end }}
{{- toYaml $context }}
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
{{- $nodes := dict "kubernetes.io/os" "linux" }}
{{- with .Values.image.architecture }}
{{- $_ := set $nodes "kubernetes.io/arch" . }}
{{- end }}
nodeSelector: {{ merge $nodes (.Values.nodeSelector | default dict) | toJson }}
{{- range $field := list "imagePullSecrets" "tolerations" "priorityClassName" }}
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
- name: MEITNER_NAMESPACES
  value: {{ join "," .Values.namespaces | quote }}
{{- range $name := list "MEITNER_MIGRATED_NAMESPACES" "MEITNER_ROUTER_ALIAS" "MEITNER_FALLBACK_ROUTER" }}
- name: {{ $name }}
  valueFrom:
    configMapKeyRef: {name: meitner-migration, key: {{ $name }}, optional: true}
{{- end }}
{{- with .Values.proxy }}
{{- if or .httpsProxy .httpProxy .existingSecret }}
{{ include "meitner.proxyEnv" . }}
{{- end }}
{{- end }}
{{- end }}

{{/* The proxy's variables, from the value `proxy`. Clouds hand out a pod's credentials at the exempted addresses. */}}
{{- define "meitner.proxyEnv" -}}
{{- $direct := list "localhost" "127.0.0.0/8" "::1" "169.254.0.0/16" "fd00:ec2::/32" ".svc" ".cluster.local" -}}
- name: NO_PROXY
  value: {{ concat $direct (.noProxy | default list) | join "," | quote }}
{{- range $name, $key := dict "HTTPS_PROXY" "httpsProxy" "HTTP_PROXY" "httpProxy" }}
{{- if $.existingSecret }}
- name: {{ $name }}
  valueFrom:
    secretKeyRef: {name: {{ quote $.existingSecret }}, key: {{ $key }}, optional: {{ eq $key "httpProxy" }}}
{{- else if get $ $key }}
- name: {{ $name }}
  value: {{ get $ $key | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/* Annotations for every component's pods: keys given by value roll the pods when they change. */}}
{{- define "meitner.podAnnotations" -}}
meitner.dev/internal-auth: {{ list .Values.internalAuth.secret .Values.internalAuth.oldSecret | toJson | sha256sum | trunc 8 | quote }}
{{- with .Values.podAnnotations }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* The flags of the components that make pods. */}}
{{- define "meitner.workloadFlags" -}}
- --fetcher-image={{ include "meitner.image" . }}
- --fetcher-pull-policy={{ .Values.image.pullPolicy }}
{{- with .Values.image.architecture }}
- --fetcher-architecture={{ . }}
{{- end }}
{{- range .Values.imagePullSecrets }}
- --fetcher-pull-secret={{ .name }}
{{- end }}
- {{ printf "--fetcher-resources=%s" (toJson .Values.fetcher.resources) | quote }}
- --storage-url=http://storagesvc.{{ .Release.Namespace }}
{{- end }}

{{/* The probes of a component that opens its metrics port once it has read the cluster. */}}
{{- define "meitner.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 1
  failureThreshold: 600
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}

{{/* A Deployment's head, down to its pod's containers. Takes root, name, replicas and, optionally, application,
strategy and annotations. */}}
{{- define "meitner.deployment" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "meitner.metadata" . | nindent 2 }}
spec:
  replicas: {{ .replicas }}
  selector:
    matchLabels: {svc: {{ .name }}}
  strategy:
    {{- .strategy | default (dict "rollingUpdate" (dict "maxUnavailable" 0)) | toYaml | nindent 4 }}
  template:
    metadata:
      labels:
        {{- include "meitner.componentLabels" . | nindent 8 }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
        {{- include "meitner.podAnnotations" .root | nindent 8 }}
        {{- with .annotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: meitner-{{ .name }}
      {{- include "meitner.podSpec" .root | nindent 6 }}
      topologySpreadConstraints:
        {{- if eq (toString .root.Values.spreadReplicas) "required" }}
        {{- include "meitner.spread" (list .name "kubernetes.io/hostname" "DoNotSchedule") | nindent 8 }}
        {{- include "meitner.spread" (list .name "topology.kubernetes.io/zone" "ScheduleAnyway") | nindent 8 }}
        {{- else }}
        {{- include "meitner.spread" (list .name "kubernetes.io/hostname" "ScheduleAnyway") | nindent 8 }}
        {{- end }}
{{- end }}

{{/*
Spreads a component's replicas. Takes its name, a node label, and what to do if they cannot be spread.
Cordoned and lost nodes do not count, or a drain would wait for a replica that has nowhere to go. Nor do the pods
that an upgrade is replacing, or the new ones could end up together.
*/}}
{{- define "meitner.spread" -}}
- maxSkew: 1
  topologyKey: {{ index . 1 }}
  whenUnsatisfiable: {{ index . 2 }}
  nodeTaintsPolicy: Honor
  matchLabelKeys: [pod-template-hash]
  labelSelector:
    matchLabels: {svc: {{ index . 0 }}}
{{- end }}

{{/* `svc` and `application` are the labels by which the fission CLI finds a component. */}}
{{- define "meitner.componentLabels" -}}
svc: {{ .name }}
{{- with .application }}
application: {{ . }}
{{- end }}
{{ include "meitner.labels" .root }}
{{- end }}

{{- define "meitner.metadata" -}}
name: {{ .name }}
namespace: {{ .root.Release.Namespace }}
labels:
  {{- include "meitner.componentLabels" . | nindent 2 }}
{{- end }}
