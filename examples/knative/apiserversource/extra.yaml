apiVersion: v1
kind: ServiceAccount
metadata:
  name: rollcall-source
  namespace: rollcall
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rollcall-source
rules:
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rollcall-source
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rollcall-source
subjects:
  - kind: ServiceAccount
    name: rollcall-source
    namespace: rollcall
---
apiVersion: sources.knative.dev/v1
kind: ApiServerSource
metadata:
  name: rollcall
  namespace: rollcall
spec:
  serviceAccountName: rollcall-source
  # Never Resource, which would send the values of Secrets through the Broker.
  mode: Reference
  namespaceSelector:
    matchExpressions:
      - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, rollcall]}
  resources:
    - {apiVersion: v1, kind: ConfigMap}
    - {apiVersion: v1, kind: Secret}
    # A workload's own events let the handler record it as soon as it opts in.
    - {apiVersion: apps/v1, kind: Deployment}
    - {apiVersion: apps/v1, kind: StatefulSet}
    - {apiVersion: apps/v1, kind: DaemonSet}
  sink:
    ref: {apiVersion: eventing.knative.dev/v1, kind: Broker, name: rollcall}
---
# Catches up on lost events, and starts the deferred rolls that are due.
apiVersion: sources.knative.dev/v1
kind: PingSource
metadata:
  name: rollcall
  namespace: rollcall
spec:
  schedule: "*/10 * * * *"
  contentType: application/json
  data: '{"rollcall":"sync"}'
  sink:
    ref: {apiVersion: eventing.knative.dev/v1, kind: Broker, name: rollcall}
