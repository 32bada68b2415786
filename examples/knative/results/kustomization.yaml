# The handler posts what it did to the Broker, where a Trigger of yours picks out the failures.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../../knative
  - extra.yaml
patches:
  - target: {name: rollcall-(exporter|handler), kind: (Deployment|Service)}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --emit-results=true
  # The address of the default Broker class. `kubectl -n rollcall get broker` shows yours.
  - target: {kind: Service, name: rollcall-handler}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --results-sink=http://broker-ingress.knative-eventing.svc/rollcall/rollcall
