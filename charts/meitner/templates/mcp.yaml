{{- $mcp := .Values.mcp | default dict }}
{{- if $mcp.enabled }}
{{- if not (or $mcp.secretName .Values.authentication.enabled $mcp.allowInsecure) }}
{{- fail "mcp.enabled needs a key for its tokens, from mcp.secretName or authentication.enabled, or else mcp.allowInsecure" }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "meitner.metadata" (dict "root" . "name" "mcp") | nindent 2 }}
spec:
  selector: {svc: router}
  ports:
    - {name: mcp, port: {{ $mcp.port | default 8890 | int }}, targetPort: 8890}
{{- end }}
