# Rendered from chart/ by `make manifests`. Change the chart, not this file.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "rollcall-exporter"
  namespace: "rollcall"
  labels:
    app.kubernetes.io/component: exporter
    app.kubernetes.io/instance: rollcall
    app.kubernetes.io/name: rollcall
    app.kubernetes.io/version: 0.3.0
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "rollcall-handler"
  namespace: "rollcall"
  labels:
    app.kubernetes.io/component: handler
    app.kubernetes.io/instance: rollcall
    app.kubernetes.io/name: rollcall
    app.kubernetes.io/version: 0.3.0
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "rollcall-exporter.rollcall"
  labels:
    app.kubernetes.io/component: exporter
    app.kubernetes.io/instance: rollcall
    app.kubernetes.io/name: rollcall
    app.kubernetes.io/version: 0.3.0
rules:
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: ["apps"]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [get, list, watch]
  - apiGroups: ["batch"]
    resources: [cronjobs, jobs]
    verbs: [get, list, watch]
  - apiGroups: ["apps.openshift.io"]
    resources: [deploymentconfigs]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "rollcall-handler.rollcall"
  labels:
    app.kubernetes.io/component: handler
    app.kubernetes.io/instance: rollcall
    app.kubernetes.io/name: rollcall
    app.kubernetes.io/version: 0.3.0
rules:
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list]
  - apiGroups: ["apps"]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [get, list, patch]
  - apiGroups: ["batch"]
    resources: [cronjobs, jobs]
    verbs: [get, list, patch]
  - apiGroups: ["apps.openshift.io"]
    resources: [deploymentconfigs]
    verbs: [get, list, patch]
  - apiGroups: ["batch"]
    resources: [jobs]
    verbs: [create, delete]
  - apiGroups: ["apps"]
    resources: [replicasets]
    verbs: [list]
  - apiGroups: ["apps"]
    resources: [controllerrevisions]
    verbs: [get, list, create, update, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "rollcall-exporter.rollcall"
  labels:
    app.kubernetes.io/component: exporter
    app.kubernetes.io/instance: rollcall
    app.kubernetes.io/name: rollcall
    app.kubernetes.io/version: 0.3.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "rollcall-exporter.rollcall"
subjects:
  - kind: ServiceAccount
    name: "rollcall-exporter"
    namespace: "rollcall"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "rollcall-handler.rollcall"
  labels:
    app.kubernetes.io/component: handler
    app.kubernetes.io/instance: rollcall
    app.kubernetes.io/name: rollcall
    app.kubernetes.io/version: 0.3.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "rollcall-handler.rollcall"
subjects:
  - kind: ServiceAccount
    name: "rollcall-handler"
    namespace: "rollcall"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "rollcall-exporter"
  namespace: "rollcall"
  labels:
    app.kubernetes.io/component: exporter
    app.kubernetes.io/instance: rollcall
    app.kubernetes.io/name: rollcall
    app.kubernetes.io/version: 0.3.0
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [reloader-meta-info]
    verbs: [get, update, delete]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [rollcall-key]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [rollcall-exporter, rollcall-exporter-dry-run, rollcall-rollouts]
    verbs: [get, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "rollcall-handler"
  namespace: "rollcall"
  labels:
    app.kubernetes.io/component: handler
    app.kubernetes.io/instance: rollcall
    app.kubernetes.io/name: rollcall
    app.kubernetes.io/version: 0.3.0
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [rollcall-key]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [rollcall-rollouts]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "rollcall-exporter"
  namespace: "rollcall"
  labels:
    app.kubernetes.io/component: exporter
    app.kubernetes.io/instance: rollcall
    app.kubernetes.io/name: rollcall
    app.kubernetes.io/version: 0.3.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "rollcall-exporter"
subjects:
  - kind: ServiceAccount
    name: "rollcall-exporter"
    namespace: "rollcall"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "rollcall-handler"
  namespace: "rollcall"
  labels:
    app.kubernetes.io/component: handler
    app.kubernetes.io/instance: rollcall
    app.kubernetes.io/name: rollcall
    app.kubernetes.io/version: 0.3.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "rollcall-handler"
subjects:
  - kind: ServiceAccount
    name: "rollcall-handler"
    namespace: "rollcall"
