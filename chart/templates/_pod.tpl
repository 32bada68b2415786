{{- define "rollcall.image" -}}
{{- $image := .Values.image -}}
{{- $repository := $image.repository -}}
{{- with .Values.global.imageRegistry -}}
{{- $repository = printf "%s/%s" . ($image.name | default "rollcall") -}}
{{- end -}}
{{- if regexMatch "(?i)(^|/)stakater/reloader(-enterprise)?$" $repository -}}
{{- fail (printf "image: %s is Reloader, which this chart cannot run; remove `image` from your values, or name Rollcall's" $repository) -}}
{{- end -}}
{{- if $image.digest -}}
{{- $repository }}@{{ $image.digest -}}
{{- else -}}
{{- $repository }}:{{ $image.tag | default .Chart.AppVersion -}}
{{- end -}}
{{- end -}}

{{/* All of the restricted profile is on the container, since Knative admits none on the pod. */}}
{{- define "rollcall.securityContext" -}}
{{- $deployment := .Values.reloader.deployment -}}
{{- $context := dict
  "runAsNonRoot" true
  "allowPrivilegeEscalation" false
  "readOnlyRootFilesystem" .Values.reloader.readOnlyRootFileSystem
  "capabilities" (dict "drop" (list "ALL"))
  "seccompProfile" (dict "type" "RuntimeDefault")
-}}
{{- $fromPod := pick $deployment.securityContext "runAsUser" "runAsGroup" "runAsNonRoot" "seccompProfile" -}}
{{- range list $fromPod $deployment.containerSecurityContext -}}
{{- range $key, $value := . -}}
{{- if not (kindIs "invalid" $value) }}{{ $_ := set $context $key $value }}{{ end -}}
{{- end -}}
{{- end -}}
{{- toYaml $context -}}
{{- end -}}

{{- define "rollcall.probeTimings" -}}
initialDelaySeconds periodSeconds timeoutSeconds failureThreshold successThreshold
{{- end -}}

{{/* Takes path, port (none under Knative), timings, and given: the timings from the values. */}}
{{- define "rollcall.probe" -}}
{{- $given := dict -}}
{{- range $field := include "rollcall.probeTimings" . | splitList " " -}}
{{- with get ($.given | default dict) $field }}{{ $_ := set $given $field (int .) }}{{ end -}}
{{- end -}}
httpGet:
  path: {{ .path }}
  {{- with .port }}
  port: {{ . }}
  {{- end }}
{{- with merge $given .timings }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{- define "rollcall.schedulingFields" -}}
nodeSelector affinity tolerations topologySpreadConstraints priorityClassName runtimeClassName schedulerName dnsConfig
{{- end -}}

{{- define "rollcall.scheduling" -}}
{{- $root := first . -}}
{{- $deployment := $root.Values.reloader.deployment -}}
{{- range $field := include "rollcall.schedulingFields" . | splitList " " -}}
{{- with get $deployment $field }}
{{ dict $field . | toYaml }}
{{- end -}}
{{- end -}}
{{- if and (include "rollcall.ha" $root) (not $deployment.affinity) }}
affinity:
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels:
              {{- include "rollcall.selector" . | nindent 14 }}
{{- end -}}
{{- end -}}

{{/* The pod template of either program, for a Deployment or a Knative Service. */}}
{{- define "rollcall.podTemplate" -}}
{{- $root := first . -}}
{{- $component := last . -}}
{{- $values := $root.Values -}}
{{- $deployment := $values.reloader.deployment -}}
{{- $exporter := eq $component "exporter" -}}
{{- $knative := and (not $exporter) (eq $values.mode "knative") -}}
{{- $token := include "rollcall.tokenAudience" . -}}
{{- $port := $knative | ternary "" "http" -}}
{{- $ownTmp := false -}}
{{- range $deployment.volumeMounts }}{{ if eq (clean .mountPath) "/tmp" }}{{ $ownTmp = true }}{{ end }}{{ end -}}

{{- $annotations := include "rollcall.strings" (list $root $deployment.pod.annotations) | fromYaml -}}
{{- with $values.rollcall.resourceWatcher -}}
{{- $_ := set $annotations "checksum/resourcewatcher" (toJson . | sha256sum) -}}
{{- end -}}
{{- /* A checksum would let whoever reads this workload test guesses at the Secret. */ -}}
{{- if include "rollcall.secretEnv" $root | fromJson -}}
{{- $_ := set $annotations "release-revision" (toString $root.Release.Revision) -}}
{{- end -}}
{{- if $knative -}}
{{- $_ := set $annotations "autoscaling.knative.dev/min-scale" (int $values.knative.minScale | toString) -}}
{{- $_ = set $annotations "autoscaling.knative.dev/max-scale" (int $values.knative.maxScale | toString) -}}
{{- end -}}

metadata:
  labels:
    {{- include "rollcall.labels" (dict "root" $root "component" $component "labels" $deployment.labels) | nindent 4 }}
  {{- with $annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  serviceAccountName: {{ include "rollcall.account" . | quote }}
  enableServiceLinks: false
  {{- with $values.global.imagePullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - {{ kindIs "map" . | ternary . (dict "name" .) | toJson }}
    {{- end }}
  {{- end }}
  {{- if $knative }}
  containerConcurrency: {{ int $values.handler.threads }}
  timeoutSeconds: {{ int $values.knative.timeoutSeconds }}
  {{- else }}
  {{- with $deployment.securityContext }}
  securityContext:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- range $field := list "hostUsers" "automountServiceAccountToken" }}
  {{- if kindIs "bool" (get $deployment $field) }}
  {{ $field }}: {{ get $deployment $field }}
  {{- end }}
  {{- end }}
  {{- end }}
  {{- if or (not $knative) $values.knative.schedulingFields }}
  {{- with include "rollcall.scheduling" . | trim }}
  {{- . | nindent 2 }}
  {{- end }}
  {{- end }}
  containers:
    - name: {{ $component }}
      image: {{ include "rollcall.image" $root | quote }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      args:
        - {{ $component }}
        {{- include (printf "rollcall.%sFlags" $component) $root | nindent 8 }}
        {{- with include "rollcall.behaviourFlags" $root | trim }}
        {{- . | nindent 8 }}
        {{- end }}
      {{- with include "rollcall.env" . }}
      env:
        {{- . | nindent 8 }}
      {{- end }}
      ports:
        - name: {{ $port | default "http1" }}
          containerPort: {{ $exporter | ternary 9090 8080 }}
      readinessProbe:
        {{- /* With no timings, Knative probes many times a second, which shortens a cold start. */}}
        {{- $timings := $knative | ternary dict (dict "periodSeconds" 5 "timeoutSeconds" 5) }}
        {{- include "rollcall.probe" (dict "path" "/readyz" "port" $port "timings" $timings "given" (and (not $knative) $deployment.readinessProbe)) | nindent 8 }}
      livenessProbe:
        {{- $timings = dict "initialDelaySeconds" 10 "periodSeconds" 20 "timeoutSeconds" 10 "failureThreshold" 6 }}
        {{- include "rollcall.probe" (dict "path" ($exporter | ternary "/live" "/healthz") "port" $port "timings" $timings "given" $deployment.livenessProbe) | nindent 8 }}
      {{- with (get $values $component).resources | default $deployment.resources }}
      resources:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        {{- include "rollcall.securityContext" $root | nindent 8 }}
      volumeMounts:
        {{- if not $ownTmp }}
        - name: rollcall-tmp
          mountPath: /tmp
        {{- end }}
        {{- if $values.rollcall.resourceWatcher }}
        - name: rollcall-rules
          mountPath: /etc/rollcall
          readOnly: true
        {{- end }}
        {{- if $token }}
        - name: rollcall-token
          mountPath: /oidc
          readOnly: true
        {{- end }}
        {{- with $deployment.volumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumes:
    {{- if not $ownTmp }}
    - name: rollcall-tmp
      emptyDir: {}
    {{- end }}
    {{- if $values.rollcall.resourceWatcher }}
    - name: rollcall-rules
      configMap:
        name: {{ include "rollcall.fullname" $root }}-rules
    {{- end }}
    {{- if $token }}
    - name: rollcall-token
      projected:
        sources:
          - serviceAccountToken:
              audience: {{ $token }}
              path: token
    {{- end }}
    {{- with $deployment.volumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end -}}
