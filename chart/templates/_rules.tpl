{{/* Takes an API group, resources and verbs. With no resources there is no rule. */}}
{{- define "rollcall.rule" -}}
{{- with index . 1 | compact }}
- apiGroups: [{{ index $ 0 | quote }}]
  resources: [{{ uniq . | join ", " }}]
  verbs: [{{ index $ 2 }}]
{{- end -}}
{{- end -}}

{{/* Read access to the sources. Takes the root context and verbs. */}}
{{- define "rollcall.sourceRules" -}}
{{- $reloader := (first .).Values.reloader -}}
{{- include "rollcall.rule" (list "" (list (and (not $reloader.ignoreConfigMaps) "configmaps") (and (not $reloader.ignoreSecrets) "secrets")) (last .)) -}}
{{- if $reloader.enableCSIIntegration -}}
{{- include "rollcall.rule" (list "secrets-store.csi.x-k8s.io" (list "secretproviderclasses" "secretproviderclasspodstatuses") (last .)) -}}
{{- end -}}
{{- /* A Role can grant `get` on its own namespace, and nothing more of namespaces. */ -}}
{{- $scoped := include "rollcall.scope" (first .) | fromJsonArray -}}
{{- include "rollcall.rule" (list "" (list "namespaces") (empty $scoped | ternary (last .) "get")) -}}
{{- end -}}

{{/* Access to the workload kinds that are switched on. Takes the root context and verbs. */}}
{{- define "rollcall.workloadRules" -}}
{{- $values := (first .).Values -}}
{{- $verbs := last . -}}
{{- include "rollcall.rule" (list "apps" (list "deployments" "statefulsets" "daemonsets") $verbs) -}}
{{- include "rollcall.rule" (list "batch" (list (and (not $values.reloader.ignoreCronJobs) "cronjobs") (and (not $values.reloader.ignoreJobs) "jobs")) $verbs) -}}
{{- include "rollcall.rule" (list "apps.openshift.io" (list "deploymentconfigs") $verbs) -}}
{{- include "rollcall.rule" (list "argoproj.io" (list (and $values.reloader.isArgoRollouts "rollouts")) $verbs) -}}
{{- include "rollcall.rule" (list "serving.knative.dev" (list (and $values.rollcall.knativeServices "services")) $verbs) -}}
{{- range $values.rollcall.workloadKinds -}}
{{- $parts := regexReplaceAll "^([^=]*=)?(/?apis/)?|:.*$" . "" | splitList "/" -}}
{{- include "rollcall.rule" (list (first $parts) (list (last $parts)) $verbs) -}}
{{- end -}}
{{- end -}}

{{/* What each program may do in the namespaces that are covered. */}}
{{- define "rollcall.exporterRules" -}}
{{- include "rollcall.sourceRules" (list . "get, list, watch") -}}
{{- include "rollcall.workloadRules" (list . "get, list, watch") -}}
{{- $pods := false -}}
{{- range .Values.rollcall.resourceWatcher.watchedResourceList -}}
{{- $pods = or $pods (eq (lower .kind) "pod") -}}
{{- end -}}
{{- include "rollcall.rule" (list "" (list (and $pods "pods")) "list, watch") -}}
{{- end -}}

{{- define "rollcall.handlerRules" -}}
{{- $reloader := .Values.reloader -}}
{{- include "rollcall.sourceRules" (list . "get, list") -}}
{{- include "rollcall.workloadRules" (list . "get, list, patch") -}}
{{- if not $reloader.ignoreJobs -}}
{{- include "rollcall.rule" (list "batch" (list "jobs") "create, delete") -}}
{{- else if not $reloader.ignoreCronJobs -}}
{{- include "rollcall.rule" (list "batch" (list "jobs") "create, list") -}}
{{- end -}}
{{- include "rollcall.rule" (list "apps" (list "replicasets") "list") -}}
{{- include "rollcall.rule" (list "apps" (list "controllerrevisions") "get, list, create, update, patch, delete") -}}
{{- include "rollcall.rule" (list "" (list "pods") "list") -}}
{{- include "rollcall.rule" (list "" (list "events" (and .Values.rollcall.allowEviction "pods/eviction")) "create") -}}
{{- include "rollcall.rule" (list "" (list (and (or .Values.rollcall.allowUndo .Values.rollcall.kubepkgWriteBack) "configmaps")) "patch") -}}
{{- if .Values.rollcall.allowReload -}}
{{- include "rollcall.rule" (list "" (list "pods") "get, patch") -}}
{{- /* An exec over a WebSocket begins with a GET. Since Kubernetes 1.35 it needs `create` too. */ -}}
{{- include "rollcall.rule" (list "" (list "pods/exec") "get, create") -}}
{{- include "rollcall.rule" (list "" (list "pods/proxy") "create") -}}
{{- end -}}
{{- end -}}

{{/*
What each may do in Rollcall's own namespace. RBAC cannot tie `create` to a name.
The exporter makes its Deployment the owner of the named objects, so that they go with it. OpenShift
allows that only to one who may delete them.
*/}}
{{- define "rollcall.exporterOwnRules" }}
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
{{- end -}}

{{- define "rollcall.handlerOwnRules" }}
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
{{- end -}}

{{/*
A binding, after its role if it has rules.
Takes root, component, name, namespace (none for the whole cluster), and rules or roleName.
*/}}
{{- define "rollcall.grant" -}}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" -}}
{{- $metadata := include "rollcall.metadata" (merge (dict "clusterWide" (empty .namespace) "labels" .root.Values.reloader.rbac.labels) .) -}}
{{- with .rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ $metadata }}
rules:
  {{- trim . | nindent 2 }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ $metadata }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .roleName | default .name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "rollcall.account" (list .root .component) | quote }}
    namespace: {{ include "rollcall.namespace" .root | quote }}
{{- end -}}
