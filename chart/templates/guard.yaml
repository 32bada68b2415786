{{- include "rollcall.readValues" . -}}
{{- /*
Refuses exactly the content that Rollcall has just undone, so that a deploy tool cannot bring it
back. core/pacing/undone.py writes the annotations that this reads from the ConfigMap as it was
before the write. They take the place of a `paramKind`, since the API server's copy of built-in
parameters freezes once a policy has been uninstalled and installed again.
*/ -}}
{{- $isClusterWide := and .Values.reloader.rbac.enabled (include "rollcall.scope" . | fromJsonArray | empty) }}
{{- $isServed := semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- if and .Values.rollcall.allowUndo .Values.rollcall.guard $isClusterWide $isServed }}
{{- $name := printf "%s-guard.%s" (include "rollcall.fullname" .) (include "rollcall.namespace" .) }}
{{- $metadata := include "rollcall.metadata" (dict "root" . "name" $name "clusterWide" true) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ $metadata }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    objectSelector:
      matchLabels:
        rollcall/rejected: "true"
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps]
        operations: [UPDATE]
  matchConditions:
    - name: has-the-rejected-values
      expression: >-
        has(oldObject.metadata.annotations) &&
        'rollcall/rejected-values' in oldObject.metadata.annotations
  variables:
    - name: marks
      expression: oldObject.metadata.annotations
    - name: keys
      expression: variables.marks['rollcall/rejected-keys'].split(',')
    - name: ignored
      expression: variables.marks['rollcall/rejected-ignored'].split(',')
    {{- range $age, $object := dict "old" "oldObject" "new" "object" }}
    - name: {{ $age }}Text
      expression: "dyn(has({{ $object }}.data) ? {{ $object }}.data : {})"
    - name: {{ $age }}Binary
      expression: "dyn(has({{ $object }}.binaryData) ? {{ $object }}.binaryData : {})"
    {{- end }}
    - name: values
      expression: >-
        variables.keys.map(k,
        k in variables.newText ?
        't' + string(size(variables.newText[k])) + ':' + string(variables.newText[k]) :
        k in variables.newBinary ?
        'b' + string(size(variables.newBinary[k])) + ':' + string(variables.newBinary[k]) :
        '-').join('')
    # The write brings the rejected content if it gives those keys those values, and changes no other.
    - name: changed
      expression: >-
        {{- range $field := list "Text" "Binary" }}
        size(variables.new{{ $field }}.filter(k, !(k in variables.ignored) &&
        !(k in variables.old{{ $field }} && variables.old{{ $field }}[k] == variables.new{{ $field }}[k]))) +
        size(variables.old{{ $field }}.filter(k, !(k in variables.ignored) &&
        !(k in variables.newText) && !(k in variables.newBinary))) +
        {{- end }}
        0
  validations:
    - expression: >-
        variables.changed != size(variables.keys) ||
        variables.values != variables.marks['rollcall/rejected-values']
      reason: Forbidden
      message: Rollcall has undone this content. Correct it, or run `rollcall resume`.
      messageExpression: >-
        'Rollcall has undone this content, since it broke ' +
        variables.marks['rollcall/rejected-cause'] +
        '. Correct it, or let it in with `rollcall resume configmap/' + object.metadata.name +
        ' -n ' + request.namespace + '`'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ $metadata }}
spec:
  policyName: {{ $name | quote }}
  validationActions: [Deny]
{{- end }}
