{{/*
Where the durable store is: postgres, sqlite or off.
An upgrade with --reuse-values brings no new defaults, so none of the values under `statestore` need exist.
*/}}
{{- define "meitner.store" -}}
{{- $store := .Values.statestore | default dict }}
{{- $external := $store.external | default dict }}
{{- $mode := $store.mode | default (or $external.dsn $external.existingSecret | empty | ternary "embedded" "external") }}
{{- $hasVolume := and .Values.persistence.enabled (ne .Values.persistence.storageType "s3") }}
{{- if not (dig "enabled" true $store) -}}
off
{{- else if eq $mode "external" -}}
postgres
{{- else if $hasVolume -}}
sqlite
{{- else if $store.mode -}}
{{- fail "statestore.mode=embedded needs storagesvc's volume: set persistence.enabled=true and persistence.storageType=local, or leave statestore.mode out" }}
{{- else -}}
off
{{- end -}}
{{- end }}

{{/* The variable by which a component finds the store. It is empty if there is none. */}}
{{- define "meitner.storeEnv" -}}
- {name: MEITNER_STORE_URL, value: {{ eq (include "meitner.store" .) "off" | ternary "" "http://storagesvc" | quote }}}
{{- end }}

{{/* storagesvc's flags for the store. */}}
{{- define "meitner.storeFlags" -}}
{{- $store := .Values.statestore | default dict -}}
- --store={{ include "meitner.store" . }}
{{- range $flag, $key := dict "jobs" "jobs" "runs" "runs" "running" "running" "mib" "sizeMib" }}
{{- with get ($store.quotas | default dict) $key }}
- --store-max-{{ $flag }}={{ int64 . }}
{{- end }}
{{- end }}
{{- range $flag, $key := dict "finished" "finished" "dead" "deadLetters" }}
{{- with get ($store.retention | default dict) $key }}
- --store-keep-{{ $flag }}={{ . }}
{{- end }}
{{- end }}
{{- end }}
