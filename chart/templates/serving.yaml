{{- include "rollcall.readValues" . -}}
{{- if eq .Values.mode "knative" }}
{{- $deployment := .Values.reloader.deployment }}
{{- $labels := merge (dict "networking.knative.dev/visibility" "cluster-local") $deployment.labels }}
apiVersion: serving.knative.dev/v1
kind: Service
{{ include "rollcall.metadata" (dict "root" . "component" "handler" "labels" $labels "annotations" $deployment.annotations) }}
spec:
  template:
    {{- include "rollcall.podTemplate" (list . "handler") | nindent 4 }}
{{- end }}
