{{- /* Helm can look, and so name the namespaces at once. For tools that only render, the hook looks. */}}
{{- range (lookup "apps/v1" "Deployment" "" "").items }}
{{- $deployment := . }}
{{- range (first .spec.template.spec.containers).env }}
{{- if and (eq .name "FISSION_RESOURCE_NAMESPACES") (gt (int $deployment.spec.replicas) 0) }}
{{- $taken := list }}
{{- range splitList "," (.value | default "") | compact }}
{{- if or (empty $.Values.namespaces) (has . $.Values.namespaces) }}
{{- $taken = append $taken . }}
{{- end }}
{{- end }}
{{- if $taken }}
{{- fail (printf "the Fission in %s still serves %s. Set namespaces to others, and hand these over with `meitner migrate`" $deployment.metadata.namespace (join ", " $taken)) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- $args := list (print "--namespaces=" (join "," .Values.namespaces)) }}
{{- $own := list }}
{{- if and .Values.internalAuth.create (not .Values.internalAuth.secret) }}
{{- /* Marked as the release's, so that a key which is given later can take its place. */}}
{{- $marks := dict "meta.helm.sh/release-name" .Release.Name "meta.helm.sh/release-namespace" .Release.Namespace "helm.sh/resource-policy" "keep" }}
{{- $args = append $args (print "--key-metadata=" (dict "labels" (dict "app.kubernetes.io/managed-by" "Helm") "annotations" $marks | toJson)) }}
{{- $own = list (dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" (list "fission-internal-auth") "verbs" (list "get" "create" "patch")) }}
{{- end }}
{{- $look := list (dict "apiGroups" (list "apps") "resources" (list "deployments") "verbs" (list "list")) }}
{{- include "meitner.hook" (dict "root" . "name" "before" "when" "pre-install,pre-upgrade" "args" $args "cluster" $look "own" $own) }}

{{- with .Values.repository }}
{{- if .name }}
{{- $_ := required "repository.spec.url is needed" .spec.url }}
{{- /* A hook, because its kind is not known until this chart's CRDs are in. */}}
{{- $repository := dict "apiVersion" "meitner.dev/v1" "kind" "Repository" "metadata" (dict "name" .name "namespace" (.namespace | default .name)) "spec" .spec }}
{{- $rules := list (dict "apiGroups" (list "") "resources" (list "namespaces") "verbs" (list "create")) (dict "apiGroups" (list "meitner.dev") "resources" (list "repositories") "verbs" (list "create" "patch")) }}
---
{{- include "meitner.hook" (dict "root" $ "name" "after" "when" "post-install,post-upgrade" "args" (list (print "--repository=" (toJson $repository))) "cluster" $rules) }}
{{- end }}
{{- end }}
---
apiVersion: v1
kind: Pod
metadata:
  name: meitner-test
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "meitner.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- include "meitner.podSpec" . | nindent 2 }}
  containers:
    - name: test
      {{- include "meitner.container" . | nindent 6 }}
      args: [serve, hook, test]
      env:
        {{- include "meitner.env" . | nindent 8 }}
