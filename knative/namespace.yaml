# Rendered from chart/ by `make manifests`. Change the chart, not this file.
apiVersion: v1
kind: Namespace
metadata:
  name: rollcall
