{{- /* With no key in the values, the hook makes the Secret: a template that did would differ at each render. */}}
{{- if and .Values.internalAuth.create (or .Values.internalAuth.secret .Values.internalAuth.oldSecret) }}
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
  secret: {{ .Values.internalAuth.secret | b64enc | default $present.secret | required "internalAuth.oldSecret needs internalAuth.secret" | quote }}
  {{- with .Values.internalAuth.oldSecret }}
  oldSecret: {{ b64enc . | quote }}
  {{- end }}
{{- end }}
