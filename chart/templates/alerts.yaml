{{- include "rollcall.readValues" . -}}
{{- if .Values.alerts.enabled }}
{{- $monitor := .Values.reloader.podMonitor.enabled | ternary .Values.reloader.podMonitor .Values.reloader.serviceMonitor }}
{{- $namespace := tpl ($monitor.namespace | default "") . | default (include "rollcall.namespace" .) }}
{{- $selector := .Values.alerts.selector | default (printf "job=\"%s/%s\"" $namespace (include "rollcall.fullname" .)) }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "rollcall.metadata" (dict "root" . "labels" .Values.alerts.labels) }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace "SELECTOR" $selector | trim | nindent 2 }}
{{- end }}
