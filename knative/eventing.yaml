# Rendered from chart/ by `make manifests`. Change the chart, not this file.
apiVersion: eventing.knative.dev/v1
kind: Broker
metadata:
  name: "rollcall"
  namespace: "rollcall"
  labels:
    app.kubernetes.io/instance: rollcall
    app.kubernetes.io/name: rollcall
    app.kubernetes.io/version: 0.3.0
---
apiVersion: sources.knative.dev/v1
kind: SinkBinding
metadata:
  name: "rollcall-exporter"
  namespace: "rollcall"
  labels:
    app.kubernetes.io/component: exporter
    app.kubernetes.io/instance: rollcall
    app.kubernetes.io/name: rollcall
    app.kubernetes.io/version: 0.3.0
spec:
  subject:
    apiVersion: apps/v1
    kind: Deployment
    name: rollcall-exporter
  sink:
    ref:
      apiVersion: eventing.knative.dev/v1
      kind: Broker
      name: "rollcall"
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata:
  name: "rollcall"
  namespace: "rollcall"
  labels:
    app.kubernetes.io/instance: rollcall
    app.kubernetes.io/name: rollcall
    app.kubernetes.io/version: 0.3.0
spec:
  broker: "rollcall"
  filters:
    - any:
        - prefix:
            type: dev.rollcall.
        - prefix:
            type: dev.knative.apiserver.
        - exact:
            type: dev.knative.sources.ping
    # The handler's own results must not wake it.
    - not:
        prefix:
          type: dev.rollcall.result.
  subscriber:
    ref:
      apiVersion: serving.knative.dev/v1
      kind: Service
      name: rollcall-handler
  delivery:
    backoffDelay: PT0.5S
    backoffPolicy: exponential
    retry: 3
