{{/*
Every template begins with this. A value that is left empty gets its default, and a quoted "true" or
"false" becomes the switch that it means.

Helm takes an empty value as an order to delete the default, and lets no template read values.yaml.
So the defaults come from files/defaults.yaml, which `make manifests` writes.
*/}}
{{- define "rollcall.readValues" -}}
{{- $v := .Values -}}
{{- range $path, $default := .Files.Get "files/defaults.yaml" | fromYaml -}}
{{- $steps := splitList "." $path -}}
{{- $section := $v -}}
{{- range initial $steps -}}
{{- if kindIs "invalid" (index $section .) }}{{ $_ := set $section . dict }}{{ end -}}
{{- $section = get $section . -}}
{{- end -}}
{{- if kindIs "invalid" (index $section (last $steps)) -}}
{{- $_ := unset $section (last $steps) -}}
{{- if not (kindIs "invalid" $default) }}{{ $_ = set $section (last $steps) $default }}{{ end -}}
{{- end -}}
{{- end -}}
{{- $r := $v.reloader -}}
{{- range $section := list
  $r $r.deployment $r.rbac $r.serviceAccount $r.podMonitor $r.serviceMonitor $r.podDisruptionBudget $r.netpol
  $r.verticalPodAutoscaler $v.rollcall $v.exporter $v.auth $v.knative $v.knative.broker $v.alerts $v.dashboard
-}}
{{- range $key, $value := $section -}}
{{- if and (kindIs "string" $value) (has (lower (toString $value)) (list "true" "false")) -}}
{{- $_ := set $section $key (eq (lower $value) "true") -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{/*
The keys that are read, in each section where the schema lets any key through, as Reloader's chart
does. `global` is left out, since it is shared with other charts.
*/}}
{{- define "rollcall.keysRead" -}}
{{- $monitor := "enabled namespace labels annotations honorLabels timeout interval scheme tlsConfig bearerTokenSecret relabelings metricRelabelings podTargetLabels" -}}
"": >-
  mode nameOverride fullnameOverride namespace enabled global image reloader rollcall exporter handler
  auth knative alerts dashboard
image: repository tag digest pullPolicy {{ if .Values.global.imageRegistry }}name{{ end }}
reloader: >-
  autoReloadAll isArgoRollouts enableCSIIntegration ignoreSecrets ignoreConfigMaps ignoreJobs
  ignoreCronJobs reloadOnCreate reloadOnDelete reloadStrategy watchGlobally namespaces
  resourceLabelSelector logFormat logLevel enableHA enableMetricsByNamespace readOnlyRootFileSystem
  webhookUrl custom_annotations deployment rbac serviceAccount service podMonitor podDisruptionBudget
  netpol matchLabels
  {{- if not (include "rollcall.scope" . | fromJsonArray) }} ignoreNamespaces namespaceSelector{{ end }}
  {{- if not .Values.reloader.podMonitor.enabled }} serviceMonitor{{ end }}
reloader.custom_annotations: {{ include "rollcall.annotationFlags" . | fromYaml | keys | join " " }}
reloader.deployment: >-
  replicas revisionHistoryLimit resources labels annotations pod env securityContext
  containerSecurityContext livenessProbe readinessProbe volumes volumeMounts hostUsers
  automountServiceAccountToken {{ include "rollcall.schedulingFields" . }}
reloader.deployment.pod: annotations
reloader.deployment.env: open secret existing field
reloader.deployment.livenessProbe: {{ include "rollcall.probeTimings" . }}
reloader.deployment.readinessProbe: {{ include "rollcall.probeTimings" . }}
reloader.rbac: enabled labels
reloader.serviceAccount: create name labels annotations automountServiceAccountToken
reloader.service: port labels annotations ipFamilyPolicy ipFamilies
reloader.podMonitor: {{ $monitor }}
reloader.serviceMonitor: {{ $monitor }}
reloader.podDisruptionBudget: >-
  enabled maxUnavailable {{ if not .Values.reloader.podDisruptionBudget.maxUnavailable }}minAvailable{{ end }}
reloader.netpol: enabled from to extraEgress
{{- end -}}

{{/* A line for each value that asks for something and does not get it. */}}
{{- define "rollcall.warnings" -}}
{{- range $path, $read := include "rollcall.keysRead" . | fromYaml -}}
{{- $section := $.Values -}}
{{- range splitList "." $path | compact }}{{ $section = get $section . | default dict }}{{ end -}}
{{- range $key, $value := $section -}}
{{- if and (include "rollcall.asksForSomething" $value) (not (has $key (splitList " " $read))) }}
{{ list $path $key | compact | join "." | toJson | trimAll "\"" }} has no effect in this chart.
{{- end -}}
{{- end -}}
{{- end -}}
{{- if and (eq .Values.mode "knative") (not .Values.knative.schedulingFields) -}}
{{- range include "rollcall.schedulingFields" . | splitList " " -}}
{{- if get $.Values.reloader.deployment . }}
reloader.deployment.{{ . }} does not reach the Knative handler without knative.schedulingFields.
{{- end -}}
{{- end -}}
{{- end -}}
{{- include "rollcall.selectorWarnings" . -}}
{{- if and (eq .Values.rollcall.onFailure "undo") .Values.reloader.rbac.enabled (not .Values.rollcall.allowUndo) }}
rollcall.onFailure is undo, but nothing can be undone without rollcall.allowUndo.
{{- end -}}
{{- $limit := dig "limits" "memory" "" (.Values.handler.resources | default .Values.reloader.deployment.resources) | toString -}}
{{- if and (regexMatch "^[0-9]+Mi?$" $limit) (lt (regexFind "[0-9]+" $limit | int) 256) }}
The handler's memory limit is {{ $limit }}, and large events can take it past that: give handler.resources 256Mi.
{{- end -}}
{{- if and .Values.reloader.rbac.enabled (eq (include "rollcall.account" (list . "handler")) "default") }}
The service account "default" gets Rollcall's permissions, and so does every pod that uses it.
{{- end -}}
{{- end -}}

{{/* Reloader's defaults are mostly empty, off, or a section that is not enabled. */}}
{{- define "rollcall.asksForSomething" -}}
{{- if not (kindIs "map" .) -}}
{{- if . }}true{{ end -}}
{{- else if hasKey . "enabled" -}}
{{- if .enabled }}true{{ end -}}
{{- else -}}
{{- range . }}{{ include "rollcall.asksForSomething" . }}{{ end -}}
{{- end -}}
{{- end -}}

{{/*
Values from Reloader's chart spread pods by Reloader's labels, which these pods lack. Kubernetes
accepts such a selector, and then spreads nothing. Anti-affinity may be meant for other pods, so it
is named only if it mentions Reloader.
*/}}
{{- define "rollcall.selectorWarnings" -}}
{{- $deployment := .Values.reloader.deployment -}}
{{- $terms := dict -}}
{{- range $at, $term := $deployment.topologySpreadConstraints -}}
{{- $_ := set $terms (printf "topologySpreadConstraints[%d]" $at) $term -}}
{{- end -}}
{{- range $field, $listed := $deployment.affinity.podAntiAffinity -}}
{{- range $at, $term := $listed -}}
{{- if toJson $term | lower | contains "reloader" -}}
{{- $_ := set $terms (printf "affinity.podAntiAffinity.%s[%d]" $field $at) ($term.podAffinityTerm | default $term) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- range $path, $term := $terms -}}
{{- $selects := false -}}
{{- range include "rollcall.components" $ | fromJsonArray -}}
{{- $labels := include "rollcall.labels" (dict "root" $ "component" . "labels" $deployment.labels) | fromYaml -}}
{{- $selects = or $selects (include "rollcall.selects" (list $term.labelSelector $labels)) -}}
{{- end -}}
{{- if not $selects }}
reloader.deployment.{{ $path }} has the labelSelector {{ toJson $term.labelSelector }}, which matches none of Rollcall's pods: select app.kubernetes.io/name={{ include "rollcall.name" $ }}.
{{- end -}}
{{- end -}}
{{- end -}}

{{/* Takes a label selector and labels. As in Kubernetes, a missing selector matches nothing. */}}
{{- define "rollcall.selects" -}}
{{- $labels := last . -}}
{{- $selector := first . | default dict -}}
{{- $all := kindIs "map" (first .) -}}
{{- range $key, $value := $selector.matchLabels -}}
{{- $all = and $all (hasKey $labels $key) (eq (get $labels $key) (toString $value)) -}}
{{- end -}}
{{- range $selector.matchExpressions -}}
{{- $found := and (hasKey $labels .key) (or (not .values) (has (get $labels .key) .values)) -}}
{{- $all = and $all (eq $found (has .operator (list "In" "Exists"))) -}}
{{- end -}}
{{- if $all }}true{{ end -}}
{{- end -}}
