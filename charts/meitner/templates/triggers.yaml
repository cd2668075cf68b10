{{- include "meitner.deployment" (dict "root" . "name" "triggers" "replicas" .Values.triggers.replicas) }}
      terminationGracePeriodSeconds: 90
      containers:
        - name: triggers
          {{- include "meitner.container" . | nindent 10 }}
          command: [meitner-triggers]
          args:
            - {{ printf "--kafka-brokers=%s" .Values.kafka.brokers | quote }}
            - {{ printf "--kafka-secret=%s" .Values.kafka.existingSecret | quote }}
          env:
            {{- include "meitner.env" . | nindent 12 }}
            {{- include "meitner.storeEnv" . | nindent 12 }}
          ports:
            - {name: metrics, containerPort: 8080}
          {{- include "meitner.probes" . | nindent 10 }}
          resources: {{- toYaml .Values.triggers.resources | nindent 12 }}
