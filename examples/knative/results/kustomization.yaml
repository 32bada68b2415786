# The handler posts what it did to the Broker, where a Trigger of yours picks out the failures.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../../knative
  - sinkbinding.yaml
  - extra.yaml
patches:
  - target: {name: rollcall-(exporter|handler), kind: (Deployment|Service)}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --emit-results=true
