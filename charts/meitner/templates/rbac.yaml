{{- range $component, $rules := .Files.Get "files/rbac.yaml" | fromYaml }}
{{- $name := print "meitner-" $component }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "meitner.labels" $ | nindent 4 }}
  {{- with (get $.Values $component).serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- range $scope, $kind := dict "cluster" "ClusterRole" "own" "Role" }}
{{- with get $rules $scope }}
{{- $metadata := dict "name" $name "labels" (include "meitner.labels" $ | fromYaml) }}
{{- if eq $scope "own" }}
{{- $_ := set $metadata "namespace" $.Release.Namespace }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- toYaml . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace }}}
{{- end }}
{{- end }}
{{- end }}
