# rollcall run --resource-watcher-config examples/resource-watcher/resourcewatcher.yaml
watchedResourceList:
  # Restart the gateway, in another namespace, when its certificate is renewed.
  - kind: Secret
    namespace: certificates
    fieldSelectors:
      - metadata.name=gateway-tls
    watchAdd: false
    actionList:
      - actionType: ANNOTATE_WITH_TIMESTAMP
        annotatedResourceKind: DEPLOYMENT_POD_TEMPLATE
        annotatedResourceNamespace: edge
        annotatedResourceFieldSelectors:
          - metadata.name=gateway

  # Restart the shop's front ends when a plugin is added, edited or removed.
  - kind: ConfigMap
    namespace: shop
    labelSelectors:
      - example.com/plugin
    watchDelete: true
    actionList:
      - actionType: ANNOTATE_WITH_TIMESTAMP
        annotatedResourceKind: DEPLOYMENT_POD_TEMPLATE
        annotatedResourceNamespace: shop
        annotatedResourceLabelsSelectors:
          - tier in (web, api)
        annotatedResourceAnnotationName: example.com/plugins-changed-at

  # Restart a client that cannot reconnect when a new database pod runs.
  - kind: Pod
    namespace: shop
    labelSelectors:
      - app=database
    fieldSelectors:
      - status.phase=Running
    watchUpdate: false
    actionList:
      - actionType: ANNOTATE_WITH_TIMESTAMP
        annotatedResourceKind: DEPLOYMENT_POD_TEMPLATE
        annotatedResourceNamespace: shop
        annotatedResourceFieldSelectors:
          - metadata.name=reports
