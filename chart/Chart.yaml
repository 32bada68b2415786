apiVersion: v2
name: rollcall
description: Restarts Kubernetes workloads when their ConfigMaps or Secrets change
type: application
# `make manifests` copies these two from core/__init__.py.
version: "0.3.0"
appVersion: "0.3.0"
keywords: [configmap, secret, reload, knative]
