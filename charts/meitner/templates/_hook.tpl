{{/* A Job that runs `meitner serve hook`, with rights that end with it. Takes root, name, when, args, cluster and own. */}}
{{- define "meitner.hook" -}}
{{- $name := print "meitner-" .name }}
{{- $namespace := .root.Release.Namespace }}
{{- $annotations := dict "helm.sh/hook" .when "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $metadata := dict "name" $name "labels" (include "meitner.labels" .root | fromYaml) "annotations" $annotations }}
{{- $here := merge (dict "namespace" $namespace) $metadata }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- toYaml $here | nindent 2 }}
{{- range $kind, $rules := dict "ClusterRole" .cluster "Role" .own }}
{{- if $rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- eq $kind "Role" | ternary $here $metadata | toYaml | nindent 2 }}
rules: {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- eq $kind "Role" | ternary $here $metadata | toYaml | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $namespace }}}
{{- end }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- merge (dict "annotations" (dict "helm.sh/hook-weight" "1")) $here | toYaml | nindent 2 }}
spec:
  backoffLimit: 1
  template:
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      {{- include "meitner.podSpec" .root | nindent 6 }}
      containers:
        - name: hook
          {{- include "meitner.container" .root | nindent 10 }}
          args: {{ concat (list "serve" "hook" .name) .args | toJson }}
          resources: {requests: {cpu: 10m, memory: 16Mi}}
{{- end }}
