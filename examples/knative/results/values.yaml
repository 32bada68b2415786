# The same with Helm. Apply extra.yaml too.
rollcall:
  emitResults: true
