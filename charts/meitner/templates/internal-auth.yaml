{{- if .Values.internalAuth.create }}
{{- $present := (lookup "v1" "Secret" .Release.Namespace "fission-internal-auth").data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: fission-internal-auth
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "meitner.labels" . | nindent 4 }}
  annotations:
    # Function pods outlive an uninstall, and trust only the key that they were started with.
    helm.sh/resource-policy: keep
type: Opaque
data:
  secret: {{ .Values.internalAuth.secret | b64enc | default $present.secret | default (randAlphaNum 48 | b64enc) | quote }}
  {{- with .Values.internalAuth.oldSecret }}
  oldSecret: {{ b64enc . | quote }}
  {{- end }}
{{- end }}
