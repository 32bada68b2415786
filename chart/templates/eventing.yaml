{{- if eq .Values.mode "knative" }}
{{- $broker := .Values.knative.broker }}
{{- $senders := dict }}
{{- if .Values.exporter.enabled }}
{{- $_ := set $senders "exporter" (list "apps/v1" "Deployment") }}
{{- end }}
{{- if and .Values.rollcall.emitResults (not .Values.rollcall.resultsSink) }}
{{- $_ := set $senders "handler" (list "serving.knative.dev/v1" "Service") }}
{{- end }}
{{- if $broker.create }}
---
apiVersion: eventing.knative.dev/v1
kind: Broker
{{ include "rollcall.metadata" (dict "root" . "name" (include "rollcall.broker" .) "annotations" (and $broker.class (dict "eventing.knative.dev/broker.class" $broker.class))) }}
{{- with $broker.config }}
spec:
  config:
    {{- toYaml . | nindent 4 }}
{{- end }}
{{- end }}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
{{ include "rollcall.metadata" (dict "root" .) }}
spec:
  broker: {{ include "rollcall.broker" . | quote }}
  filters:
    - any:
        - prefix:
            type: dev.rollcall.
        - prefix:
            type: dev.knative.apiserver.
        - exact:
            type: dev.knative.sources.ping
    # The handler's own results must not wake it.
    - not:
        prefix:
          type: dev.rollcall.result.
  subscriber:
    ref:
      apiVersion: serving.knative.dev/v1
      kind: Service
      name: {{ include "rollcall.component" (list . "handler") }}
    {{- if .Values.auth.enabled }}
    audience: {{ include "rollcall.audience" . }}
    {{- end }}
  {{- with .Values.knative.delivery }}
  delivery:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- range $component, $type := $senders }}
---
apiVersion: sources.knative.dev/v1
kind: SinkBinding
{{ include "rollcall.metadata" (dict "root" $ "component" $component) }}
spec:
  subject:
    apiVersion: {{ first $type }}
    kind: {{ last $type }}
    name: {{ include "rollcall.component" (list $ $component) }}
  sink:
    ref:
      apiVersion: eventing.knative.dev/v1
      kind: Broker
      name: {{ include "rollcall.broker" $ | quote }}
{{- end }}
{{- /* A policy on a Broker that others use too would shut them out. */}}
{{- if and .Values.auth.enabled $broker.create (or $senders .Values.auth.extraSenders) }}
---
apiVersion: eventing.knative.dev/v1alpha1
kind: EventPolicy
{{ include "rollcall.metadata" (dict "root" .) }}
spec:
  to:
    - ref:
        apiVersion: eventing.knative.dev/v1
        kind: Broker
        name: {{ include "rollcall.broker" . | quote }}
  from:
    {{- range $component, $type := $senders }}
    - ref:
        apiVersion: sources.knative.dev/v1
        kind: SinkBinding
        name: {{ include "rollcall.component" (list $ $component) }}
        namespace: {{ include "rollcall.namespace" $ | quote }}
    {{- end }}
    {{- range .Values.auth.extraSenders }}
    - sub: {{ quote . }}
    {{- end }}
{{- end }}
{{- end }}
