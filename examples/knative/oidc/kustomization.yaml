# Only the exporter may post to the Broker, and only the Trigger to the handler.
# First set authentication-oidc: enabled in the ConfigMap knative-eventing/config-features.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../../knative
  - eventpolicy.yaml
  - token-review.yaml
patches:
  - target: {kind: Trigger, name: rollcall}
    patch: |
      - op: add
        path: /spec/subscriber/audience
        value: rollcall/rollcall/rollcall-handler
  # Serving checks no token, so the handler does. Eventing names the Trigger's account.
  - target: {kind: Service, name: rollcall-handler}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --audience=rollcall/rollcall/rollcall-handler
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --allowed-senders=system:serviceaccount:rollcall:rollcall-oidc-eventing.knative.dev-trigger
