{{- $router := dict "root" . "name" "router" "application" "fission-router" "replicas" .Values.router.replicas }}
{{- $drainDelay := dig "drainDelaySeconds" 5 .Values.router | int }}
{{- $mcp := .Values.mcp | default dict }}
{{- $mcpSecret := $mcp.secretName | default (ternary .Values.authentication.secretName "" .Values.authentication.enabled) }}
{{- include "meitner.deployment" $router }}
      terminationGracePeriodSeconds: {{ add $drainDelay .Values.router.drainSeconds 5 }}
      containers:
        - name: router
          {{- include "meitner.container" . | nindent 10 }}
          args:
            - serve
            - router
            - --threads={{ int .Values.router.threads }}
            - --queue-depth={{ int .Values.router.queueDepth }}
            - --client-timeout={{ .Values.router.clientTimeout }}
            {{- with .Values.router.idleTimeout }}
            - --idle-timeout={{ . }}
            {{- end }}
            - --drain-delay={{ $drainDelay }}s
            - --drain-timeout={{ int .Values.router.drainSeconds }}s
            {{- if .Values.router.portForwardCalls }}
            - --port-forward-calls
            {{- end }}
            {{- with .Values.router.trustedProxies }}
            - {{ printf "--trusted-proxies=%s" (join "," .) | quote }}
            {{- end }}
            {{- if .Values.router.useEncodedPath }}
            - --use-encoded-path
            {{- end }}
            {{- if (.Values.asyncInvocation | default dict).enabled }}
            - --async-invocation
            {{- end }}
            {{- if .Values.authentication.enabled }}
            - --authentication
            - {{ printf "--jwt-issuer=%s" .Values.authentication.jwtIssuer | quote }}
            - --jwt-lifetime={{ int .Values.authentication.jwtExpiryTime }}s
            {{- end }}
            {{- if $mcp.enabled }}
            - --mcp-port=8890
            {{- if and $mcp.allowInsecure (not $mcpSecret) }}
            - --mcp-allow-insecure
            {{- end }}
            {{- end }}
          env:
            {{- include "meitner.env" . | nindent 12 }}
            {{- include "meitner.logsEnv" . | nindent 12 }}
            {{- include "meitner.storeEnv" . | nindent 12 }}
            {{- if .Values.openTelemetry.endpoint }}
            - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote .Values.openTelemetry.endpoint }}}
            - {name: OTEL_TRACES_SAMPLER, value: parentbased_traceidratio}
            - {name: OTEL_TRACES_SAMPLER_ARG, value: {{ quote .Values.openTelemetry.samplingRate }}}
            {{- end }}
            {{- if .Values.authentication.enabled }}
            {{- range $name, $key := dict "AUTH_USERNAME" "username" "AUTH_PASSWORD" "password" "JWT_SIGNING_KEY" "jwtSigningKey" }}
            - name: {{ $name }}
              valueFrom:
                secretKeyRef: {name: {{ $.Values.authentication.secretName | quote }}, key: {{ $key }}}
            {{- end }}
            {{- end }}
            {{- if and $mcp.enabled $mcpSecret }}
            - name: MCP_SIGNING_KEY
              valueFrom:
                secretKeyRef: {name: {{ quote $mcpSecret }}, key: jwtSigningKey}
            {{- end }}
          ports:
            - {name: http, containerPort: 8888}
            - {name: internal, containerPort: 8889}
            {{- if $mcp.enabled }}
            - {name: mcp, containerPort: 8890}
            {{- end }}
            - {name: metrics, containerPort: 8080}
          {{- include "meitner.probes" . | nindent 10 }}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{- toYaml .Values.router.resources | nindent 12 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "meitner.metadata" $router | nindent 2 }}
  annotations: {{- toYaml .Values.router.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.router.service.type }}
  selector: {svc: router}
  ports:
    - {name: http, port: 80, targetPort: 8888}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "meitner.metadata" (dict "root" . "name" "router-internal") | nindent 2 }}
spec:
  selector: {svc: router}
  ports:
    # A function's call begins with a grant that is not HTTP, so a service mesh must pass the bytes on as they are.
    - {name: internal, port: 8889, targetPort: 8889, appProtocol: tcp}
