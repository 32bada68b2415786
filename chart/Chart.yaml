apiVersion: v2
name: rollcall
description: Restarts Kubernetes workloads when their ConfigMaps or Secrets change
type: application
version: 0.1.0
appVersion: "0.1.0"
keywords: [configmap, secret, reload, knative]
