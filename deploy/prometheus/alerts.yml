# Alerts for walpost. Each has a section in docs/runbook.md.
# The replicas of one slot are joined by job and slot, so slots of the same name in
# different clusters need different jobs.
groups:
  - name: walpost
    rules:
      - alert: WalpostAbsent
        expr: |
          (max by (job, slot) (max_over_time(walpost_build_info[1d])) unless max by (job, slot) (walpost_build_info))
          or absent_over_time(walpost_build_info[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No relay reports, so events wait and WAL may be piling up."
          runbook: docs/runbook.md#walpostabsent

      - alert: WalpostNoLeader
        expr: max by (job, slot) (walpost_slot_active) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Relays run, but none holds the slot."
          runbook: docs/runbook.md#walpostnoleader

      - alert: WalpostLagHigh
        expr: max by (job, slot) (walpost_lag_seconds) > 60
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The oldest undelivered event is {{ $value | humanizeDuration }} old."
          runbook: docs/runbook.md#walpostlaghigh

      - alert: WalpostLagUnknown
        expr: max by (job, slot) (walpost_slot_lag_bytes) > 0 unless max by (job, slot) (walpost_lag_seconds)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "WAL is unconfirmed, and the age of its events cannot be measured."
          runbook: docs/runbook.md#walpostlagunknown

      - alert: WalpostKafkaProblem
        expr: max by (job, slot) (walpost_problem{source="kafka"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A relay cannot produce to Kafka."
          runbook: docs/runbook.md#walpostkafkaproblem

      - alert: WalpostPostgresProblem
        expr: max by (job, slot) (walpost_problem{source=~"postgres|checkpoint"} == 1 or walpost_postgres_up == 0)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A relay cannot use Postgres."
          runbook: docs/runbook.md#walpostpostgresproblem

      - alert: WalpostHalted
        expr: max by (job, slot, source) (walpost_problem{source=~"mapping|dead_letters"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The relay has halted ({{ $labels.source }})."
          runbook: docs/runbook.md#walposthalted

      - alert: WalpostStalled
        expr: max by (job, slot) (walpost_problem{source="progress"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Pending events make no progress, and the relay knows no cause."
          runbook: docs/runbook.md#walpoststalled

      - alert: WalpostGap
        expr: max by (job, slot) (walpost_gap or walpost_problem{source="gap"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Events may have been missed, or the slot is lost."
          runbook: docs/runbook.md#walpostgap

      - alert: WalpostGapDetectionOff
        expr: min by (job, slot) (walpost_gap_detection_enabled) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A relay cannot write the walpost schema, so gap detection is off."
          runbook: docs/runbook.md#walpostgapdetectionoff

      - alert: WalpostUndeliveredRows
        expr: max by (job, slot) (walpost_undelivered_rows) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} outbox rows may never have reached Kafka."
          runbook: docs/runbook.md#walpostundeliveredrows

      - alert: WalpostCleanupBehind
        expr: max by (job, slot) (walpost_cleanup_blocked) == 1 or max by (job, slot) (walpost_cleanup_lag_seconds) > 3600
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Cleanup is blocked or behind, so the outbox grows."
          runbook: docs/runbook.md#walpostcleanupbehind

      - alert: WalpostSlotAtRisk
        expr: |
          min by (job, slot) (walpost_slot_headroom_bytes) < max by (job, slot) (walpost_slot_retained_bytes) / 3
          or min by (job, slot) (predict_linear(walpost_slot_headroom_bytes[15m], 3600)) < 0
            and min by (job, slot) (walpost_slot_headroom_bytes) < 3 * max by (job, slot) (walpost_slot_retained_bytes)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The slot is close to max_slot_wal_keep_size, past which it is lost."
          runbook: docs/runbook.md#walpostslotatrisk

      - alert: WalpostRetainedWALHigh
        expr: max by (job, slot) (walpost_slot_retained_bytes) > 10 * 1024^3
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The slot keeps {{ $value | humanize1024 }}B of WAL on the database's disk."
          runbook: docs/runbook.md#walpostretainedwalhigh

      - alert: WalpostDeadLetters
        expr: max by (job, slot) (walpost_dead_letters + walpost_parked_events) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} events are dead or parked."
          runbook: docs/runbook.md#walpostdeadletters

      - alert: WalpostReconnecting
        expr: max by (job, slot) (increase(walpost_reconnects_total[15m])) > 10 and max by (job, slot) (changes(walpost_leader[15m])) > 4
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The stream from Postgres keeps breaking."
          runbook: docs/runbook.md#walpostreconnecting
