# Rendered from chart/ by `make manifests`. Change the chart, not this file.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- namespace.yaml
- rbac.yaml
- serving.yaml
- deployments.yaml
- eventing.yaml
