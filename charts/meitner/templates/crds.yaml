{{- /* Templates, not Helm's crds/ directory, which an upgrade leaves as it is. */}}
{{- if .Values.crds.install }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $labels := include "meitner.labels" $ | fromYaml }}
{{- /* Deleting a CRD deletes every object of its kind, so an uninstall leaves them. */}}
{{- $annotations := dict "helm.sh/resource-policy" "keep" }}
---
{{ merge $crd (dict "metadata" (dict "labels" $labels "annotations" $annotations)) | toYaml }}
{{- end }}
{{- end }}
