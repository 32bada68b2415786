apiVersion: eventing.knative.dev/v1alpha1
kind: EventPolicy
metadata:
  name: rollcall
  namespace: rollcall
spec:
  to:
    - ref:
        apiVersion: eventing.knative.dev/v1
        kind: Broker
        name: rollcall
  from:
    - ref:
        apiVersion: sources.knative.dev/v1
        kind: SinkBinding
        name: rollcall-exporter
        namespace: rollcall
