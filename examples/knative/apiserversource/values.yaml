# The same with Helm. Apply extra.yaml too.
exporter:
  enabled: false
