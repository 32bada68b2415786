# The same with Helm. The chart makes the EventPolicy and the binding.
auth:
  enabled: true
