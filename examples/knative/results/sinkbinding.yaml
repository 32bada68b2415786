apiVersion: sources.knative.dev/v1
kind: SinkBinding
metadata:
  name: rollcall-handler
  namespace: rollcall
spec:
  subject:
    apiVersion: serving.knative.dev/v1
    kind: Service
    name: rollcall-handler
  sink:
    ref:
      apiVersion: eventing.knative.dev/v1
      kind: Broker
      name: rollcall
