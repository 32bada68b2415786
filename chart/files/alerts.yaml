groups:
  - name: rollcall
    rules:
      - alert: RollcallExporterDown
        expr: |-
          absent(rollcall_leader{SELECTOR} == 1)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: No Rollcall exporter is at work.
          description: Changes reach no workload until one is. Look at the exporter's pods.
      - alert: RollcallWatchDown
        expr: |-
          max by (job, resource, namespace) (rollcall_watch_up{SELECTOR}) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Rollcall cannot watch {{ $labels.resource }}.
          description: The exporter's log names the cause, which is often a missing permission.
      - alert: RollcallEventsUndelivered
        expr: |-
          sum by (job) (rate(rollcall_events_sent_total{SELECTOR,result!="accepted"}[10m])) > 0
          unless
          sum by (job) (rate(rollcall_events_sent_total{SELECTOR,result="accepted"}[10m])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: None of Rollcall's events is accepted.
          description: Look at the handler and, with Knative, at the Broker and the Trigger.
      - alert: RollcallConsumersFailing
        expr: |-
          max by (job) (rollcall_failing_consumers{SELECTOR}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} workloads were announced again and again without effect."
          description: They may be running on old configuration. `rollcall status` names them.
      - alert: RollcallRolloutFailed
        expr: |-
          max by (job, namespace, kind, name) (
            rollcall_consumer_state{SELECTOR,state="failed"} and on (job, instance) rollcall_leader == 1
          ) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The rollout of {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} failed.
          description: Its new pods did not become ready. Check the configuration that changed.
      - alert: RollcallChangeHalted
        expr: |-
          rollcall_halted_source{SELECTOR} and on (job, instance) rollcall_leader == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A change of {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} is halted.
          description: A stage failed, and the other consumers wait. `rollcall status` names the workload that failed.
      - alert: RollcallChangeUndone
        expr: |-
          rollcall_undone_source{SELECTOR}
          and on (job, instance) increase(rollcall_undos_total[1h]) > 0
          and on (job, instance) rollcall_leader == 1
        labels:
          severity: warning
        annotations:
          summary: A change of {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} was undone.
          description: It broke a workload, so the last good content is back. `rollcall history` gives the cause. Correct the change where it came from.
      - alert: RollcallCertificateNotDelivered
        expr: |-
          (rollcall_certificate_expiry_timestamp_seconds{SELECTOR} - time() < 3 * 86400)
          and rollcall_certificate_expiry_timestamp_seconds{renewed="true"}
          and on (job, instance) rollcall_leader == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The certificate of {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} expires soon, though {{ $labels.source }} has a newer one.
          description: "`rollcall status` says what holds the restart, and `rollcall restart` passes that."
