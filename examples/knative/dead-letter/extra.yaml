apiVersion: eventing.knative.dev/v1
kind: Broker
metadata:
  name: rollcall-dead-letters
  namespace: rollcall
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata:
  name: rollcall-dead-letters
  namespace: rollcall
spec:
  broker: rollcall-dead-letters
  # The exporter's request stays open through these, so do not take the Broker's ten retries.
  delivery:
    retry: 1
    backoffPolicy: exponential
    backoffDelay: PT0.5S
  subscriber:
    ref:
      apiVersion: serving.knative.dev/v1
      kind: Service
      name: event-display # yours
