{{- include "rollcall.readValues" . -}}
{{- /* A release that asked Reloader's chart for a ServiceMonitor gets the same scrape this way. */}}
{{- $monitor := .Values.reloader.podMonitor }}
{{- if not $monitor.enabled }}
{{- $monitor = merge (deepCopy .Values.reloader.serviceMonitor) (dict "enabled" false) }}
{{- end }}
{{- $scraped := include "rollcall.deployments" . | fromJsonArray }}
{{- if and $monitor.enabled $scraped }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "rollcall.metadata" (dict "root" . "namespace" (tpl ($monitor.namespace | default "") .) "labels" $monitor.labels "annotations" $monitor.annotations) }}
spec:
  namespaceSelector:
    matchNames: [{{ include "rollcall.namespace" . | quote }}]
  selector:
    matchLabels:
      {{- include "rollcall.selector" (list . "") | nindent 6 }}
    matchExpressions:
      - key: app.kubernetes.io/component
        operator: In
        values: {{ toJson $scraped }}
  {{- with $monitor.podTargetLabels }}
  podTargetLabels: {{ toJson . }}
  {{- end }}
  podMetricsEndpoints:
    - port: http
      path: /metrics
      honorLabels: {{ dig "honorLabels" true $monitor }}
      {{- with $monitor.timeout }}
      scrapeTimeout: {{ . }}
      {{- end }}
      {{- range $field := list "interval" "scheme" "tlsConfig" "bearerTokenSecret" "relabelings" "metricRelabelings" }}
      {{- with get $monitor $field }}
      {{- tpl (dict $field . | toYaml) $ | nindent 6 }}
      {{- end }}
      {{- end }}
{{- end }}
