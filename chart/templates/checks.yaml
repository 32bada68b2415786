{{- include "rollcall.readValues" . -}}
{{- /* Values that are each valid, but cannot work together. */ -}}
{{- $reloader := .Values.reloader -}}
{{- $rollcall := .Values.rollcall -}}
{{- /* Only a real cluster lists kinds. Without one, as in `helm template`, nothing is known. */ -}}
{{- if and (eq .Values.mode "knative") (.Capabilities.APIVersions.Has "apps/v1/Deployment") -}}
{{- range $part, $kind := dict "Serving" "serving.knative.dev/v1/Service" "Eventing" "eventing.knative.dev/v1/Trigger" -}}
{{- if not ($.Capabilities.APIVersions.Has $kind) -}}
{{- fail (printf "this cluster has no Knative %s: install Knative, or run without it by --set mode=standalone" $part) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- /* Knative's own Service has the handler's name, and would be deleted along with the Knative Service. */ -}}
{{- if and (eq .Values.mode "standalone") .Release.IsUpgrade -}}
{{- $service := lookup "v1" "Service" (include "rollcall.namespace" .) (include "rollcall.component" (list . "handler")) -}}
{{- if dig "metadata" "labels" "serving.knative.dev/service" "" $service -}}
{{- fail "an upgrade cannot go from mode=knative to mode=standalone: uninstall, then install again, which loses no change" -}}
{{- end -}}
{{- end -}}
{{- if and $reloader.ignoreSecrets $reloader.ignoreConfigMaps -}}
{{- fail "reloader.ignoreSecrets and reloader.ignoreConfigMaps cannot both be on" -}}
{{- end -}}
{{- if and $rollcall.kubepkgWriteBack (not (has "kubepkg" $rollcall.dialects)) -}}
{{- fail "rollcall.kubepkgWriteBack needs kubepkg in rollcall.dialects" -}}
{{- end -}}
{{- if and (eq .Values.mode "knative") $reloader.deployment.env.field -}}
{{- fail "Knative refuses variables from pod fields: use reloader.deployment.env.open in place of env.field, or mode: standalone" -}}
{{- end -}}
{{- if and (eq .Values.mode "standalone") $rollcall.emitResults (not $rollcall.resultsSink) -}}
{{- fail "rollcall.emitResults needs rollcall.resultsSink in standalone mode, which has no Broker" -}}
{{- end -}}
{{- $passedOn := list $rollcall.extraArgs $reloader.deployment.env | toJson -}}
{{- if and (not .Values.auth.enabled) (regexMatch "--audience|ROLLCALL_AUDIENCE" $passedOn) (not (regexMatch "--allowed-senders|ROLLCALL_ALLOWED_SENDERS" $passedOn)) -}}
{{- fail "--audience without --allowed-senders would admit any service account: set auth.enabled, which gives both" -}}
{{- end -}}
{{- if and .Values.alerts.enabled (not .Values.exporter.enabled) -}}
{{- fail "alerts.enabled needs exporter.enabled: the alerts read the exporter's metrics" -}}
{{- end -}}
{{- $scope := include "rollcall.scope" . | fromJsonArray -}}
{{- range $rollcall.resourceWatcher.watchedResourceList -}}
{{- if or (and (eq (lower .kind) "secret") $reloader.ignoreSecrets) (and (eq (lower .kind) "configmap") $reloader.ignoreConfigMaps) -}}
{{- fail (printf "rollcall.resourceWatcher watches the kind %s, which is ignored" .kind) -}}
{{- end -}}
{{- $named := list .namespace -}}
{{- range .actionList }}{{ $named = append $named .annotatedResourceNamespace }}{{ end -}}
{{- range compact $named -}}
{{- if and $scope (not (has . $scope)) -}}
{{- fail (printf "rollcall.resourceWatcher names the namespace %s, which is not in reloader.namespaces" .) -}}
{{- end -}}
{{- end -}}
{{- end -}}
