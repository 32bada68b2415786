{{/* The namespaces that are covered, as a JSON list. Empty means the whole cluster. */}}
{{- define "rollcall.scope" -}}
{{- $given := .Values.reloader.namespaces -}}
{{- $names := $given | join "," | nospace | splitList "," | compact -}}
{{- if or $names (not .Values.reloader.watchGlobally) -}}
{{- $names = append $names (include "rollcall.namespace" .) | uniq | sortAlpha -}}
{{- end -}}
{{- toJson $names -}}
{{- end -}}

{{- define "rollcall.ha" -}}
{{- if or .Values.reloader.enableHA (gt (int .Values.reloader.deployment.replicas) 1) }}true{{ end -}}
{{- end -}}

{{/* The flag for each key of reloader.custom_annotations. */}}
{{- define "rollcall.annotationFlags" -}}
configmap: configmap-annotation
secret: secret-annotation
auto: auto-annotation
configmap_auto: configmap-auto-annotation
secret_auto: secret-auto-annotation
search: auto-search-annotation
match: search-match-annotation
ignore: ignore-annotation
pausePeriod: pause-deployment-annotation
pauseTime: pause-deployment-time-annotation
{{- end -}}

{{/* The flags that both programs must agree on, as YAML list items. */}}
{{- define "rollcall.behaviourFlags" -}}
{{- $reloader := .Values.reloader -}}
{{- $rollcall := .Values.rollcall -}}
{{- $scope := include "rollcall.scope" . | fromJsonArray -}}
{{- $flags := dict
  "auto-reload-all" $reloader.autoReloadAll
  "is-Argo-Rollouts" $reloader.isArgoRollouts
  "enable-csi-integration" $reloader.enableCSIIntegration
  "reload-on-create" $reloader.reloadOnCreate
  "reload-on-delete" $reloader.reloadOnDelete
  "reload-strategy" (eq $reloader.reloadStrategy "default" | ternary "" $reloader.reloadStrategy)
  "resources-to-ignore" (list (and $reloader.ignoreSecrets "secrets") (and $reloader.ignoreConfigMaps "configmaps"))
  "ignored-workload-types" (list (and $reloader.ignoreJobs "jobs") (and $reloader.ignoreCronJobs "cronjobs"))
  "namespaces" $scope
  "namespaces-to-ignore" (and (not $scope) $reloader.ignoreNamespaces)
  "namespace-selector" (and (not $scope) $reloader.namespaceSelector)
  "resource-label-selector" $reloader.resourceLabelSelector
  "log-format" $reloader.logFormat
  "log-level" $reloader.logLevel
  "dialects" $rollcall.dialects
  "track-keys" $rollcall.trackKeys
  "wave-cross-namespace" $rollcall.waveCrossNamespace
  "knative-services" $rollcall.knativeServices
  "plain-secret-hash" $rollcall.plainSecretHash
  "quiet-period" (toString $rollcall.quietPeriod)
  "max-concurrent-rollouts" (int $rollcall.maxConcurrentRollouts)
  "max-failed-rollouts" (int $rollcall.maxFailedRollouts)
  "healthy-period" $rollcall.healthyPeriod
  "stages" (toString $rollcall.stages)
  "bake" (toString $rollcall.bake)
  "history" (int $rollcall.history)
  "on-failure" $rollcall.onFailure
  "flap-limit" (toString $rollcall.flapLimit)
  "dry-run" $rollcall.dryRun
  "alert-template" $rollcall.alertTemplate
  "forward-all" $rollcall.forwardAll
  "emit-results" $rollcall.emitResults
-}}
{{- range $key, $flag := include "rollcall.annotationFlags" . | fromYaml -}}
{{- $_ := set $flags $flag (get $reloader.custom_annotations $key) -}}
{{- end -}}
{{- range $flag, $value := $flags -}}
{{- if kindIs "slice" $value }}{{ $value = compact $value | join "," }}{{ end -}}
{{- if $value }}
{{- /* Kubernetes expands $(NAME) in arguments, and reads $$ as $. */}}
- {{ printf "--%s=%v" $flag $value | replace "$" "$$" | toJson }}
{{- end -}}
{{- end -}}
{{- range $rollcall.workloadKinds }}
- {{ printf "--workload-kind=%s" . | toJson }}
{{- end -}}
{{- range $rollcall.extraArgs }}
- {{ toJson . }}
{{- end -}}
{{- end -}}

{{- define "rollcall.exporterFlags" -}}
- --concurrency={{ int .Values.exporter.concurrency }}
{{- if eq .Values.mode "standalone" }}
- --sink=http://{{ include "rollcall.component" (list . "handler") }}.{{ include "rollcall.namespace" . }}.svc
{{- end }}
{{- if include "rollcall.ha" . }}
- --enable-ha=true
{{- end }}
{{- end -}}

{{/*
The handler gets the Broker's address and token without a SinkBinding. One would take over the
Service's whole list of containers, and the next `helm upgrade` would fail on that conflict.
*/}}
{{- define "rollcall.resultsToBroker" -}}
{{- if and (eq .Values.mode "knative") .Values.rollcall.emitResults (not .Values.rollcall.resultsSink) }}true{{ end -}}
{{- end -}}

{{/* The audience of the token that a component sends, if the chart must mount one. */}}
{{- define "rollcall.tokenAudience" -}}
{{- $root := first . -}}
{{- if $root.Values.auth.enabled -}}
{{- if and (eq (last .) "exporter") (eq $root.Values.mode "standalone") -}}
{{- include "rollcall.audience" $root -}}
{{- else if and (eq (last .) "handler") (include "rollcall.resultsToBroker" $root) -}}
eventing.knative.dev/broker/{{ include "rollcall.namespace" $root }}/{{ include "rollcall.broker" $root }}
{{- end -}}
{{- end -}}
{{- end -}}

{{- define "rollcall.handlerFlags" -}}
- --threads={{ int .Values.handler.threads }}
{{- if include "rollcall.resultsToBroker" . }}
- {{ printf "--results-sink=%s/%s/%s" (trimSuffix "/" .Values.knative.broker.ingress) (include "rollcall.namespace" .) (include "rollcall.broker" .) | toJson }}
{{- end }}
{{- if .Values.auth.enabled }}
{{- $sender := include "rollcall.account" (list . "exporter") }}
{{- if eq .Values.mode "knative" }}
{{- $sender = include "rollcall.triggerAccount" . }}
{{- end }}
{{- $sender = printf "system:serviceaccount:%s:%s" (include "rollcall.namespace" .) $sender }}
- --audience={{ include "rollcall.audience" . }}
- {{ prepend .Values.auth.extraSenders $sender | join "," | printf "--allowed-senders=%s" | toJson }}
{{- end }}
{{- end -}}

{{/* The account that Eventing makes for the Trigger. A name that is too long gets a hash from Eventing, so it is refused here. */}}
{{- define "rollcall.triggerAccount" -}}
{{- $name := printf "%s-oidc-eventing.knative.dev-trigger" (include "rollcall.fullname" .) -}}
{{- if gt (len $name) 63 -}}
{{- fail "auth.enabled needs a full name of at most 29 characters: set fullnameOverride" -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{/* The variables that may hold a credential, and so go into the release's Secret, as a JSON map. */}}
{{- define "rollcall.secretEnv" -}}
{{- $given := dict "ROLLCALL_WEBHOOK_URL" .Values.reloader.webhookUrl "ROLLCALL_RESULTS_SINK" .Values.rollcall.resultsSink -}}
{{- $kept := dict -}}
{{- range $name, $value := merge $given .Values.reloader.deployment.env.secret -}}
{{- if $value }}{{ $_ := set $kept $name (kindIs "string" $value | ternary $value (toJson $value)) }}{{ end -}}
{{- end -}}
{{- toJson $kept -}}
{{- end -}}

{{/* A container's variables as a YAML list. Of two with one name, the later is kept. */}}
{{- define "rollcall.env" -}}
{{- $root := first . -}}
{{- $given := $root.Values.reloader.deployment.env -}}
{{- $values := dict -}}
{{- $sources := dict -}}
{{- if has (last .) (include "rollcall.deployments" $root | fromJsonArray) -}}
{{- $_ := set $sources "POD_NAMESPACE" (dict "fieldRef" (dict "fieldPath" "metadata.namespace")) -}}
{{- end -}}
{{- if eq (last .) "exporter" -}}
{{- $_ := set $sources "POD_NAME" (dict "fieldRef" (dict "fieldPath" "metadata.name")) -}}
{{- $_ = set $sources "RELOADER_NAMESPACE" (dict "fieldRef" (dict "fieldPath" "metadata.namespace")) -}}
{{- $_ = set $values "RELOADER_DEPLOYMENT_NAME" (include "rollcall.component" .) -}}
{{- end -}}
{{- if $root.Values.reloader.enableMetricsByNamespace -}}
{{- $_ := set $values "METRICS_COUNT_BY_NAMESPACE" "enabled" -}}
{{- end -}}
{{- if $root.Values.rollcall.resourceWatcher -}}
{{- $_ := set $values "RESOURCE_WATCHER_CONFIG_PATH" "/etc/rollcall/resourcewatcher.yaml" -}}
{{- end -}}
{{- range $name, $value := $given.open -}}
{{- if $value -}}
{{- $_ := set $values $name (kindIs "string" $value | ternary $value (toJson $value)) -}}
{{- $_ = unset $sources $name -}}
{{- end -}}
{{- end -}}
{{- range $name, $value := include "rollcall.secretEnv" $root | fromJson -}}
{{- $_ := set $sources $name (dict "secretKeyRef" (dict "name" (printf "%s-env" (include "rollcall.fullname" $root)) "key" $name)) -}}
{{- end -}}
{{- range $secret, $keys := $given.existing -}}
{{- range $name, $key := $keys -}}
{{- $_ := set $sources $name (dict "secretKeyRef" (dict "name" $secret "key" $key)) -}}
{{- end -}}
{{- end -}}
{{- range $name, $path := $given.field -}}
{{- if $path }}{{ $_ := set $sources $name (dict "fieldRef" (dict "fieldPath" $path)) }}{{ end -}}
{{- end -}}
{{- /* References first, so that a plain value can use them as $(NAME). */ -}}
{{- $env := list -}}
{{- range $name, $source := $sources -}}
{{- $env = append $env (dict "name" $name "valueFrom" $source) -}}
{{- end -}}
{{- range $name, $value := $values -}}
{{- if not (hasKey $sources $name) }}{{ $env = append $env (dict "name" $name "value" $value) }}{{ end -}}
{{- end -}}
{{- if $env }}{{ toYaml $env }}{{ end -}}
{{- end -}}
