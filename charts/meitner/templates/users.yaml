{{- $labels := include "meitner.labels" . | fromYaml }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- dict "name" "meitner-view" "labels" $labels | toYaml | nindent 2 }}
rules:
  - {apiGroups: [meitner.dev], resources: ["*"], verbs: [get, list, watch]}
  # A "*" would also grant functions/jobs, functions/state and workflows/runs, which hold the data of an app's own users.
  - apiGroups: [fission.io]
    resources:
      - "*/status"
      - canaryconfigs
      - environments
      - fissiontenants
      - functions
      - httptriggers
      - kuberneteswatchtriggers
      - messagequeuetriggers
      - packages
      - timetriggers
      - workflowruns
      - workflows
    verbs: [get, list, watch]
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- dict "name" "meitner-operate" "labels" $labels | toYaml | nindent 2 }}
rules:
  - {apiGroups: [meitner.dev, fission.io], resources: ["*"], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [meitner.dev], resources: [repositories], verbs: [create, update, patch, delete]}
  - {apiGroups: [meitner.dev], resources: [previews], verbs: [patch]}
  - {apiGroups: [fission.io], resources: [functions, functions/invoke, packages], verbs: [create, update, patch, delete]}
  - {apiGroups: [fission.io], resources: [workflowruns], verbs: [create, update, patch, delete]}
---
# For administrators whose kubeconfig has a certificate, which the controller API cannot take. No pod runs as it.
apiVersion: v1
kind: ServiceAccount
metadata: {{- dict "name" "meitner-operator" "namespace" .Release.Namespace "labels" $labels | toYaml | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- dict "name" "meitner-operator" "labels" $labels | toYaml | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: meitner-operate}
subjects:
  - {kind: ServiceAccount, name: meitner-operator, namespace: {{ .Release.Namespace }}}
---
# These users may reach the controller API through the API server. It then checks their own rights.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- dict "name" "meitner-api" "namespace" .Release.Namespace "labels" $labels | toYaml | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [services/proxy], resourceNames: ["reconciler:80"], verbs: [get, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- dict "name" "meitner-api" "namespace" .Release.Namespace "labels" $labels | toYaml | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: meitner-api}
subjects:
  - {kind: ServiceAccount, name: meitner-operator, namespace: {{ .Release.Namespace }}}
  {{- range dig "groups" (list "system:authenticated") (.Values.controllerApi | default dict) }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ quote . }}}
  {{- end }}
