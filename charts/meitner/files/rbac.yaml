# What each component may do: `cluster` in every namespace, `own` only in Meitner's.
router:
  cluster:
    - &read-releases {apiGroups: [meitner.dev], resources: [repositories, previews, releases], verbs: [get, list, watch]}
    - &read-parts {apiGroups: [meitner.dev], resources: [releaseparts], verbs: [get]}
    - &read-routes {apiGroups: [fission.io], resources: [functions, httptriggers, canaryconfigs], verbs: [list, watch]}
    - {apiGroups: [""], resources: [pods], verbs: [list, watch]}

executor:
  cluster:
    - *read-releases
    - *read-parts
    - {apiGroups: [meitner.dev], resources: [releases/status], verbs: [patch]}
    - *read-routes
    - {apiGroups: [fission.io], resources: [environments, packages], verbs: [list, watch]}
    - {apiGroups: [fission.io], resources: [functions/status, httptriggers/status, environments/status], verbs: [patch]}
    - {apiGroups: [""], resources: [pods], verbs: [list, watch, create, patch, delete]}
    - {apiGroups: [""], resources: [pods/log], verbs: [get]}
    - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, delete]}
    - {apiGroups: [apps], resources: [deployments], verbs: [list, watch, create, patch, delete]}
    - {apiGroups: [""], resources: [services], verbs: [create, patch]}
    - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [create, patch]}
    - &events {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  own:
    - &create-leases {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [meitner-executor], verbs: [get, update]}
    - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list, create, patch, delete]}
    - {apiGroups: [gateway.networking.k8s.io], resources: [httproutes], verbs: [list, create, patch, delete]}

reconciler:
  cluster:
    - {apiGroups: [meitner.dev], resources: [repositories], verbs: [get, list, watch, patch]}
    - {apiGroups: [meitner.dev], resources: [repositories/status, previews/status, releases/status], verbs: [update, patch]}
    - {apiGroups: [meitner.dev], resources: [previews], verbs: [list, watch, create, update, delete]}
    - {apiGroups: [""], resources: [namespaces], verbs: [get, create]}
    - {apiGroups: [networking.k8s.io], resources: [networkpolicies], resourceNames: [meitner-previews], verbs: [create, patch]}
    - {apiGroups: [meitner.dev], resources: [releases], verbs: [list, watch, create, delete]}
    - {apiGroups: [meitner.dev], resources: [releaseparts], verbs: [get, list, create, patch, delete]}
    - apiGroups: [fission.io]
      resources:
        - environments
        - functions
        - httptriggers
        - timetriggers
        - messagequeuetriggers
        - kuberneteswatchtriggers
        - canaryconfigs
      verbs: [list, watch, create, patch, delete]
    - {apiGroups: [fission.io], resources: [packages], verbs: [get, list, watch, create, patch, delete]}
    - {apiGroups: [fission.io], resources: [packages/status], verbs: [patch]}
    - {apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, patch, delete]}
    - {apiGroups: [""], resources: [pods], verbs: [list, watch, create, patch, delete]}
    - {apiGroups: [""], resources: [secrets, pods/log], verbs: [get]}
    - {apiGroups: [fission.io], resources: [functions], verbs: [get, update]}
    - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
    - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
    - *events
  own:
    - *create-leases
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [meitner-reconciler], verbs: [get, update]}

triggers:
  cluster:
    - *read-releases
    - *read-parts
    - *read-routes
    - {apiGroups: [fission.io], resources: [timetriggers, messagequeuetriggers, kuberneteswatchtriggers], verbs: [list, watch]}
    - apiGroups: [fission.io]
      resources: [timetriggers/status, messagequeuetriggers/status, kuberneteswatchtriggers/status, canaryconfigs/status, httptriggers]
      verbs: [patch]
    - {apiGroups: [""], resources: [pods, services, replicationcontrollers], verbs: [list, watch]}
    - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
    - {apiGroups: [""], resources: [secrets], verbs: [get]}
    - *events
  own:
    - *create-leases
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [meitner-triggers], verbs: [get, update]}

storagesvc:
  cluster:
    - {apiGroups: [fission.io], resources: [packages], verbs: [list]}
    - {apiGroups: [meitner.dev], resources: [repositories], verbs: [list]}
    - {apiGroups: [""], resources: [pods], verbs: [list]}
