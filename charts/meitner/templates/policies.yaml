{{- range $name, $ports := dict "router" (list 8888 8889) "executor" (list 8888) "reconciler" (list 8888) "storagesvc" (list 8000) "triggers" list }}
{{- $component := dict "root" $ "name" $name }}
{{- if gt (int (get $.Values $name).replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "meitner.metadata" $component | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {svc: {{ $name }}}
{{- end }}
{{- if $.Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "meitner.metadata" $component | nindent 2 }}
spec:
  podSelector:
    matchLabels: {svc: {{ $name }}}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8080}]
      {{- with $.Values.networkPolicy.metricsFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- if and (eq $name "router") ($.Values.mcp | default dict).enabled }}
    - ports: [{port: 8890}]
    {{- end }}
    {{- range $ports }}
    - ports: [{port: {{ . }}}]
      {{- if eq $name "executor" }}
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: meitner}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
