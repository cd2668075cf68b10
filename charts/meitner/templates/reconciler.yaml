{{- $reconciler := dict "root" . "name" "reconciler" "replicas" .Values.reconciler.replicas }}
{{- include "meitner.deployment" $reconciler }}
      containers:
        - name: reconciler
          {{- include "meitner.container" . | nindent 10 }}
          args:
            - serve
            - reconciler
            {{- include "meitner.workloadFlags" . | nindent 12 }}
            - --parallel-builds={{ int .Values.builds.parallel }}
            - --build-timeout={{ int .Values.builds.timeoutSeconds }}s
            - {{ printf "--build-resources=%s" (toJson .Values.builds.resources) | quote }}
            - --spare-builder-for={{ .Values.builds.spareFor }}
            - --audit-interval={{ .Values.builds.auditInterval }}
            - {{ printf "--runtimes=%s" (include "meitner.runtimes" .) | quote }}
            {{- with compact (list .Values.fetcher.allowInsecureRegistries (.Values.packageRegistry | default dict).insecureHosts) }}
            - {{ printf "--insecure-registries=%s" (join "," . | nospace) | quote }}
            {{- end }}
            {{- with .Values.packageRegistry }}
            {{- if .enabled }}
            {{- $_ := required "packageRegistry.enabled needs packageRegistry.repositoryPrefix" .repositoryPrefix }}
            - {{ printf "--package-registry=%s" (toJson .) | quote }}
            {{- end }}
            {{- end }}
          env:
            {{- include "meitner.env" . | nindent 12 }}
            {{- include "meitner.logsEnv" . | nindent 12 }}
            {{- include "meitner.storeEnv" . | nindent 12 }}
            - {name: TMPDIR, value: /cache}
            # Fetches run on passing threads, and glibc would keep the peak of each in an arena of its own.
            - {name: MALLOC_ARENA_MAX, value: "2"}
          ports:
            - {name: http, containerPort: 8888}
            - {name: metrics, containerPort: 8080}
          {{- include "meitner.probes" . | nindent 10 }}
          resources: {{- toYaml .Values.reconciler.resources | nindent 12 }}
          volumeMounts:
            - {name: cache, mountPath: /cache}
      volumes:
        - {name: cache, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "meitner.metadata" $reconciler | nindent 2 }}
spec:
  selector: {svc: reconciler}
  ports:
    - {name: http, port: 80, targetPort: 8888}
