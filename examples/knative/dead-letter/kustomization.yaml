# An event that the handler failed on, retries included, goes to a second Broker.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../../knative
  - extra.yaml
patches:
  - target: {kind: Trigger, name: rollcall}
    patch: |
      - op: add
        path: /spec/delivery/deadLetterSink
        value:
          ref: {apiVersion: eventing.knative.dev/v1, kind: Broker, name: rollcall-dead-letters}
