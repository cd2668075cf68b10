{{- $persistence := .Values.persistence }}
{{- $s3 := $persistence.s3 }}
{{- $isS3 := eq $persistence.storageType "s3" }}
{{- $hasVolume := and (not $isS3) $persistence.enabled }}
{{- if and (not $isS3) (gt (int .Values.storagesvc.replicas) 1) }}
{{- fail "storagesvc.replicas above 1 needs persistence.storageType=s3" }}
{{- end }}
{{- $storagesvc := dict "root" . "name" "storagesvc" "application" "fission-storage" "replicas" .Values.storagesvc.replicas }}
{{- $store := include "meitner.store" . }}
{{- $database := (.Values.statestore | default dict).external | default dict }}
{{- $hasOwnSecret := and (eq $store "postgres") $database.dsn (not $database.existingSecret) }}
{{- $hasDatabaseCa := and (eq $store "postgres") $database.caSecret }}
{{- $annotations := dict }}
{{- $_ := set $storagesvc "annotations" $annotations }}
{{- if $hasOwnSecret }}
{{- $_ := set $annotations "meitner.dev/store" (sha256sum $database.dsn | trunc 8) }}
{{- end }}
{{- if $isS3 }}
{{- $_ := set $annotations "meitner.dev/s3" (toJson $s3 | sha256sum | trunc 8) }}
{{- else }}
{{- /*
The old pod is told to stop first, and clients try again meanwhile. While it ends, SQLite's locks keep the two apart.
Server-side apply cannot change a rolling update to Recreate, as the defaulted `rollingUpdate` would stay.
*/}}
{{- $_ := set $storagesvc "strategy" (dict "rollingUpdate" (dict "maxSurge" 0 "maxUnavailable" 1)) }}
{{- end }}
{{- include "meitner.deployment" $storagesvc }}
      terminationGracePeriodSeconds: 60
      {{- if and (eq $store "sqlite") (eq $persistence.accessMode "ReadWriteMany") }}
      # SQLite's write-ahead log is safe only within one node, so a new pod joins one that is ending, or waits for its end.
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {svc: storagesvc}
      {{- end }}
      containers:
        - name: storagesvc
          {{- include "meitner.container" . | nindent 10 }}
          args:
            - serve
            - storagesvc
            - --storage-type={{ $persistence.storageType }}
            {{- include "meitner.storeFlags" . | nindent 12 }}
            {{- include "meitner.logsFlags" . | nindent 12 }}
          env:
            {{- include "meitner.env" . | nindent 12 }}
            - {name: TMPDIR, value: /fission}
            # The store has threads of its own, and glibc would keep the peak of each in an arena of its own.
            - {name: MALLOC_ARENA_MAX, value: "2"}
            {{- if eq $store "postgres" }}
            - name: MEITNER_STORE_DSN
              valueFrom:
                secretKeyRef: {name: {{ $database.existingSecret | default "statestore-postgres" | quote }}, key: dsn}
            {{- end }}
            - {name: STORAGE_MAX_ARCHIVE_SIZE_MIB, value: {{ int .Values.storagesvc.maxArchiveSizeMib | quote }}}
            {{- with .Values.storagesvc.archivePruner }}
            - {name: PRUNE_ENABLED, value: {{ quote .enabled }}}
            - {name: PRUNE_INTERVAL, value: {{ quote .interval }}}
            - {name: PRUNE_GRACE, value: {{ quote .grace }}}
            - {name: PRUNE_DRY_RUN, value: {{ quote .dryRun }}}
            {{- end }}
            {{- if $isS3 }}
            - {name: STORAGE_S3_BUCKET_NAME, value: {{ required "persistence.s3.bucketName is needed" $s3.bucketName | quote }}}
            - {name: STORAGE_S3_SUB_DIR, value: {{ quote $s3.subDir }}}
            - {name: STORAGE_S3_REGION, value: {{ quote $s3.region }}}
            - {name: STORAGE_S3_ENDPOINT, value: {{ quote $s3.endPoint }}}
            - {name: STORAGE_S3_INSTANCE_ROLE, value: {{ quote $s3.instanceRole }}}
            {{- if or $s3.existingSecret $s3.accessKeyId }}
            {{- range $name, $key := dict "STORAGE_S3_ACCESS_KEY_ID" "accessKeyId" "STORAGE_S3_SECRET_ACCESS_KEY" "secretAccessKey" }}
            - name: {{ $name }}
              valueFrom:
                secretKeyRef: {name: {{ $s3.existingSecret | default "storagesvc-s3" | quote }}, key: {{ $key }}}
            {{- end }}
            {{- end }}
            {{- if $s3.caSecret }}
            - {name: STORAGE_S3_CA_FILE, value: /s3-ca/ca.crt}
            {{- end }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8000}
            - {name: metrics, containerPort: 8080}
          {{- include "meitner.probes" . | nindent 10 }}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{- toYaml .Values.storagesvc.resources | nindent 12 }}
          volumeMounts:
            - {name: archives, mountPath: /fission}
            {{- if and $isS3 $s3.caSecret }}
            - {name: s3-ca, mountPath: /s3-ca, readOnly: true}
            {{- end }}
            {{- if $hasDatabaseCa }}
            - {name: postgres-ca, mountPath: /postgres-ca, readOnly: true}
            {{- end }}
      volumes:
        - name: archives
          {{- if $hasVolume }}
          persistentVolumeClaim: {claimName: {{ $persistence.existingClaim | default "fission-storage-pvc" | quote }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- if and $isS3 $s3.caSecret }}
        - name: s3-ca
          secret: {secretName: {{ quote $s3.caSecret }}}
        {{- end }}
        {{- if $hasDatabaseCa }}
        - name: postgres-ca
          secret:
            secretName: {{ quote $database.caSecret }}
            # The same Secret may hold the authority's key.
            items: [{key: ca.crt, path: ca.crt}]
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "meitner.metadata" $storagesvc | nindent 2 }}
spec:
  selector: {svc: storagesvc}
  ports:
    - {name: http, port: 80, targetPort: 8000}
{{- if and $hasVolume (not $persistence.existingClaim) }}
{{- if not $persistence.storageClass }}
{{- include "meitner.needDefaultStorage" . }}
{{- end }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: fission-storage-pvc
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "meitner.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ $persistence.accessMode }}]
  resources:
    requests: {storage: {{ quote $persistence.size }}}
  {{- with $persistence.storageClass }}
  storageClassName: {{ eq . "-" | ternary "" . | quote }}
  {{- end }}
{{- end }}
{{- if and $isS3 $s3.accessKeyId (not $s3.existingSecret) }}
---
apiVersion: v1
kind: Secret
metadata:
  name: storagesvc-s3
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "meitner.labels" . | nindent 4 }}
data:
  accessKeyId: {{ b64enc $s3.accessKeyId | quote }}
  secretAccessKey: {{ b64enc $s3.secretAccessKey | quote }}
{{- end }}
{{- if $hasOwnSecret }}
---
apiVersion: v1
kind: Secret
metadata:
  name: statestore-postgres
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "meitner.labels" . | nindent 4 }}
data:
  dsn: {{ b64enc $database.dsn | quote }}
{{- end }}
