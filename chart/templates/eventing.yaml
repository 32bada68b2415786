{{- include "rollcall.readValues" . -}}
{{- if eq .Values.mode "knative" }}
{{- $broker := .Values.knative.broker }}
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
{{- if .Values.exporter.enabled }}
---
apiVersion: sources.knative.dev/v1
kind: SinkBinding
{{ include "rollcall.metadata" (dict "root" . "component" "exporter") }}
spec:
  subject:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "rollcall.component" (list . "exporter") }}
  sink:
    ref:
      apiVersion: eventing.knative.dev/v1
      kind: Broker
      name: {{ include "rollcall.broker" . | quote }}
{{- end }}
{{- $senders := .Values.auth.extraSenders }}
{{- if include "rollcall.resultsToBroker" . }}
{{- $senders = append $senders (printf "system:serviceaccount:%s:%s" (include "rollcall.namespace" .) (include "rollcall.account" (list . "handler"))) }}
{{- end }}
{{- /* A policy on a Broker that others use too would shut them out. */}}
{{- if and .Values.auth.enabled $broker.create (or .Values.exporter.enabled $senders) }}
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
    {{- if .Values.exporter.enabled }}
    - ref:
        apiVersion: sources.knative.dev/v1
        kind: SinkBinding
        name: {{ include "rollcall.component" (list . "exporter") }}
        namespace: {{ include "rollcall.namespace" . | quote }}
    {{- end }}
    {{- range $senders }}
    - sub: {{ quote . }}
    {{- end }}
{{- end }}
{{- end }}
