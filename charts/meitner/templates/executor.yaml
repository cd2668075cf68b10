{{- $executor := dict "root" . "name" "executor" "replicas" .Values.executor.replicas }}
{{- include "meitner.deployment" $executor }}
      containers:
        - name: executor
          {{- include "meitner.container" . | nindent 10 }}
          args:
            - serve
            - executor
            {{- include "meitner.workloadFlags" . | nindent 12 }}
            - {{ printf "--wasm-resources=%s" (toJson .Values.wasm.resources) | quote }}
            {{- with .Values.static }}
            - {{ printf "--static-resources=%s" (toJson .resources) | quote }}
            {{- end }}
            {{- with .Values.executor.provisionedConcurrency }}
            - --max-provisioned={{ ternary (int .maxPerFunction) 0 .enabled }}
            - --max-provisioned-starting={{ int .maxInflightPerFunction }}
            - --provisioning-interval={{ .reconcileInterval }}
            {{- end }}
            {{- with .Values.wasm.image }}
            - --wasm-image={{ . }}
            {{- end }}
            {{- if .Values.router.publishRoutes }}
            - --publish-routes
            {{- end }}
            {{- with .Values.router.ingressClassName }}
            - --ingress-class={{ . }}
            {{- end }}
            {{- if (.Values.mcp | default dict).enabled }}
            - --mcp
            {{- end }}
          env:
            {{- include "meitner.env" . | nindent 12 }}
            {{- include "meitner.logsEnv" . | nindent 12 }}
          ports:
            - {name: link, containerPort: 8888}
            - {name: metrics, containerPort: 8080}
          {{- include "meitner.probes" . | nindent 10 }}
          resources: {{- toYaml .Values.executor.resources | nindent 12 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "meitner.metadata" $executor | nindent 2 }}
spec:
  selector: {svc: executor}
  ports:
    # Routers upgrade to a protocol of our own, which a service mesh refuses if it takes the port for HTTP.
    - {name: link, port: 80, targetPort: 8888, appProtocol: tcp}
