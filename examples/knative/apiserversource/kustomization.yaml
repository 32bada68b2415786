# Knative's own sources in place of the exporter. docs/knative.md says what that gives up.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../../knative
  - extra.yaml
patches:
  - target: {labelSelector: app.kubernetes.io/component=exporter}
    patch: |
      $patch: delete
      kind: Any
      metadata: {name: any}
