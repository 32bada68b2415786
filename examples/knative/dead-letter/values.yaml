# The same with Helm. Apply extra.yaml too.
knative:
  delivery:
    deadLetterSink:
      ref: {apiVersion: eventing.knative.dev/v1, kind: Broker, name: rollcall-dead-letters}
