# The same with Helm. The chart makes the SinkBinding; apply extra.yaml too.
rollcall:
  emitResults: true
