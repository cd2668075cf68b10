{{/*
Fails if a new claim with no class would wait for ever, as on a new EKS cluster.
A tool that only renders sees no cluster, not even its namespace kube-system, and is not stopped.
*/}}
{{- define "meitner.needDefaultStorage" -}}
{{- $seesCluster := lookup "v1" "Namespace" "" "kube-system" }}
{{- if and $seesCluster (not (lookup "v1" "PersistentVolumeClaim" .Release.Namespace "fission-storage-pvc")) }}
{{- $canBind := false }}
{{- $classes := list }}
{{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items }}
{{- $classes = append $classes .metadata.name }}
{{- range $key, $value := .metadata.annotations }}
{{- $canBind = or $canBind (and (hasSuffix "kubernetes.io/is-default-class" $key) (eq $value "true")) }}
{{- end }}
{{- end }}
{{- range (lookup "v1" "PersistentVolume" "" "").items }}
{{- $canBind = or $canBind (and (empty .spec.storageClassName) (empty .spec.claimRef)) }}
{{- end }}
{{- if not $canBind }}
{{- fail (printf "this cluster has no default StorageClass, so the volume for archives would never come. Set persistence.storageClass (the cluster has: %s), or keep archives in a bucket with persistence.storageType=s3" (join ", " $classes | default "none")) }}
{{- end }}
{{- end }}
{{- end }}
