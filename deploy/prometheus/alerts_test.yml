# Run with: promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: the last relay of a slot goes away
    interval: 1m
    input_series:
      - {series: 'walpost_build_info{job="walpost", slot="walpost", instance="a"}', values: 1x3 stale}
      - {series: 'walpost_build_info{job="walpost", slot="walpost", instance="b"}', values: 1x10 stale}
    alert_rule_test:
      - {alertname: WalpostAbsent, eval_time: 10m}
      - alertname: WalpostAbsent
        eval_time: 14m
        exp_alerts:
          - exp_labels: {job: walpost, slot: walpost, severity: critical}
            exp_annotations:
              summary: "No relay reports, so events wait and WAL may be piling up."
              runbook: docs/runbook.md#walpostabsent

  - name: no relay has ever reported
    interval: 1m
    input_series: []
    alert_rule_test:
      - {alertname: WalpostAbsent, eval_time: 1m}
      - alertname: WalpostAbsent
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No relay reports, so events wait and WAL may be piling up."
              runbook: docs/runbook.md#walpostabsent

  - name: a takeover is quiet, a slot left idle is not
    interval: 1m
    input_series:
      - {series: 'walpost_slot_active{job="walpost", slot="walpost", instance="a"}', values: 1 0 1 1 0x5}
    alert_rule_test:
      - {alertname: WalpostNoLeader, eval_time: 2m}
      - alertname: WalpostNoLeader
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: walpost, slot: walpost, severity: critical}
            exp_annotations:
              summary: "Relays run, but none holds the slot."
              runbook: docs/runbook.md#walpostnoleader

  - name: lag rises and recovers
    interval: 1m
    input_series:
      - {series: 'walpost_lag_seconds{job="walpost", slot="walpost", instance="a"}', values: 0 30 90 150 0}
      - {series: 'walpost_lag_seconds{job="walpost", slot="walpost", instance="b"}', values: 0 29 89 149 0}
    alert_rule_test:
      - {alertname: WalpostLagHigh, eval_time: 2m}
      - alertname: WalpostLagHigh
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: walpost, slot: walpost, severity: critical}
            exp_annotations:
              summary: "The oldest undelivered event is 2m 30s old."
              runbook: docs/runbook.md#walpostlaghigh
      - {alertname: WalpostLagHigh, eval_time: 4m}

  - name: lag cannot be measured
    interval: 1m
    input_series:
      - {series: 'walpost_slot_lag_bytes{job="walpost", slot="walpost", instance="a"}', values: 5000x20}
      - {series: 'walpost_lag_seconds{job="walpost", slot="walpost", instance="a"}', values: 0x6 stale}
    alert_rule_test:
      - {alertname: WalpostLagUnknown, eval_time: 6m}
      - alertname: WalpostLagUnknown
        eval_time: 13m
        exp_alerts:
          - exp_labels: {job: walpost, slot: walpost, severity: warning}
            exp_annotations:
              summary: "WAL is unconfirmed, and the age of its events cannot be measured."
              runbook: docs/runbook.md#walpostlagunknown

  - name: Kafka fails and returns
    interval: 1m
    input_series:
      - {series: 'walpost_problem{job="walpost", slot="walpost", instance="a", source="kafka"}', values: 0 1 1 0}
    alert_rule_test:
      - {alertname: WalpostKafkaProblem, eval_time: 1m}
      - alertname: WalpostKafkaProblem
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: walpost, slot: walpost, severity: critical}
            exp_annotations:
              summary: "A relay cannot produce to Kafka."
              runbook: docs/runbook.md#walpostkafkaproblem
      - {alertname: WalpostKafkaProblem, eval_time: 3m}

  - name: Postgres does not answer scrapes
    interval: 1m
    input_series:
      - {series: 'walpost_postgres_up{job="walpost", slot="walpost", instance="a"}', values: 1x3 0x5}
      - {series: 'walpost_problem{job="walpost", slot="walpost", instance="a", source="postgres"}', values: 0x9}
    alert_rule_test:
      - {alertname: WalpostPostgresProblem, eval_time: 4m}
      - alertname: WalpostPostgresProblem
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: walpost, slot: walpost, severity: critical}
            exp_annotations:
              summary: "A relay cannot use Postgres."
              runbook: docs/runbook.md#walpostpostgresproblem

  - name: Postgres answers, but the stream cannot start
    interval: 1m
    input_series:
      - {series: 'walpost_postgres_up{job="walpost", slot="walpost", instance="a"}', values: 1x9}
      - {series: 'walpost_problem{job="walpost", slot="walpost", instance="a", source="postgres"}', values: 0x3 1x5}
    alert_rule_test:
      - {alertname: WalpostPostgresProblem, eval_time: 4m}
      - alertname: WalpostPostgresProblem
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: walpost, slot: walpost, severity: critical}
            exp_annotations:
              summary: "A relay cannot use Postgres."
              runbook: docs/runbook.md#walpostpostgresproblem

  - name: a layout fits no mapping
    interval: 1m
    input_series:
      - {series: 'walpost_problem{job="walpost", slot="walpost", instance="a", source="mapping"}', values: 0 0 1 1}
      - {series: 'walpost_problem{job="walpost", slot="walpost", instance="a", source="kafka"}', values: 1x3}
    alert_rule_test:
      - {alertname: WalpostHalted, eval_time: 1m}
      - alertname: WalpostHalted
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: walpost, slot: walpost, source: mapping, severity: critical}
            exp_annotations:
              summary: "The relay has halted (mapping)."
              runbook: docs/runbook.md#walposthalted

  - name: pending events stall without a cause
    interval: 1m
    input_series:
      - {series: 'walpost_problem{job="walpost", slot="walpost", instance="a", source="progress"}', values: 0 0 1 1}
    alert_rule_test:
      - {alertname: WalpostStalled, eval_time: 1m}
      - alertname: WalpostStalled
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: walpost, slot: walpost, severity: critical}
            exp_annotations:
              summary: "Pending events make no progress, and the relay knows no cause."
              runbook: docs/runbook.md#walpoststalled

  - name: a gap lasts until recover
    interval: 1m
    input_series:
      - {series: 'walpost_gap{job="walpost", slot="walpost", instance="a", kind="slot_lost"}', values: _ _ 1 1 stale}
      - {series: 'walpost_problem{job="walpost", slot="walpost", instance="a", source="gap"}', values: 0x5}
    alert_rule_test:
      - {alertname: WalpostGap, eval_time: 1m}
      - alertname: WalpostGap
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: walpost, slot: walpost, severity: critical}
            exp_annotations:
              summary: "Events may have been missed, or the slot is lost."
              runbook: docs/runbook.md#walpostgap
      - {alertname: WalpostGap, eval_time: 5m}

  - name: under a quarter of the limit is left
    interval: 1m
    input_series:
      - {series: 'walpost_slot_headroom_bytes{job="walpost", slot="walpost", instance="a"}', values: 200x5}
      - {series: 'walpost_slot_retained_bytes{job="walpost", slot="walpost", instance="a"}', values: 800x5}
    alert_rule_test:
      - {alertname: WalpostSlotAtRisk, eval_time: 1m}
      - alertname: WalpostSlotAtRisk
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: walpost, slot: walpost, severity: critical}
            exp_annotations:
              summary: "The slot is close to max_slot_wal_keep_size, past which it is lost."
              runbook: docs/runbook.md#walpostslotatrisk

  - name: the headroom will be gone within the hour
    interval: 1m
    input_series:
      - {series: 'walpost_slot_headroom_bytes{job="walpost", slot="walpost", instance="a"}', values: 1000-20x20}
      - {series: 'walpost_slot_retained_bytes{job="walpost", slot="walpost", instance="a"}', values: 0+20x20}
    alert_rule_test:
      - {alertname: WalpostSlotAtRisk, eval_time: 10m}
      - alertname: WalpostSlotAtRisk
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: walpost, slot: walpost, severity: critical}
            exp_annotations:
              summary: "The slot is close to max_slot_wal_keep_size, past which it is lost."
              runbook: docs/runbook.md#walpostslotatrisk

  - name: a steady slot is not at risk
    interval: 1m
    input_series:
      - {series: 'walpost_slot_headroom_bytes{job="walpost", slot="walpost", instance="a"}', values: 600x20}
      - {series: 'walpost_slot_retained_bytes{job="walpost", slot="walpost", instance="a"}', values: 400x20}
    alert_rule_test:
      - {alertname: WalpostSlotAtRisk, eval_time: 20m}

  - name: WAL piles up
    interval: 1m
    input_series:
      - {series: 'walpost_slot_retained_bytes{job="walpost", slot="walpost", instance="a"}', values: 1073741824x5 12884901888x10}
    alert_rule_test:
      - {alertname: WalpostRetainedWALHigh, eval_time: 8m}
      - alertname: WalpostRetainedWALHigh
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: walpost, slot: walpost, severity: warning}
            exp_annotations:
              summary: "The slot keeps 12GiB of WAL on the database's disk."
              runbook: docs/runbook.md#walpostretainedwalhigh

  - name: letters wait
    interval: 1m
    input_series:
      - {series: 'walpost_dead_letters{job="walpost", slot="walpost", instance="a"}', values: 0x5 1x10}
      - {series: 'walpost_parked_events{job="walpost", slot="walpost", instance="a"}', values: 0x5 2x10}
    alert_rule_test:
      - {alertname: WalpostDeadLetters, eval_time: 8m}
      - alertname: WalpostDeadLetters
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: walpost, slot: walpost, severity: warning}
            exp_annotations:
              summary: "3 events are dead or parked."
              runbook: docs/runbook.md#walpostdeadletters

  - name: the stream flaps
    interval: 1m
    input_series:
      - {series: 'walpost_reconnects_total{job="walpost", slot="walpost", instance="a"}', values: 0+2x20}
      - {series: 'walpost_leader{job="walpost", slot="walpost", instance="a"}', values: 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0}
    alert_rule_test:
      - {alertname: WalpostReconnecting, eval_time: 5m}
      - alertname: WalpostReconnecting
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: walpost, slot: walpost, severity: warning}
            exp_annotations:
              summary: "The stream from Postgres keeps breaking."
              runbook: docs/runbook.md#walpostreconnecting

  - name: one outage is not flapping
    interval: 1m
    input_series:
      - {series: 'walpost_reconnects_total{job="walpost", slot="walpost", instance="a"}', values: 0+20x20}
      - {series: 'walpost_leader{job="walpost", slot="walpost", instance="a"}', values: 1 0x19}
    alert_rule_test:
      - {alertname: WalpostReconnecting, eval_time: 15m}

  - name: walpost_gap_detection_enabled stays unhealthy
    interval: 1m
    input_series:
      - {series: 'walpost_gap_detection_enabled{job="walpost", slot="walpost", instance="a"}', values: 1x5 0x20}
    alert_rule_test:
      - {alertname: WalpostGapDetectionOff, eval_time: 10m}
      - alertname: WalpostGapDetectionOff
        eval_time: 18m
        exp_alerts:
          - exp_labels: {job: walpost, slot: walpost, severity: warning}
            exp_annotations:
              summary: "A relay cannot write the walpost schema, so gap detection is off."
              runbook: docs/runbook.md#walpostgapdetectionoff

  - name: walpost_undelivered_rows stays unhealthy
    interval: 1m
    input_series:
      - {series: 'walpost_undelivered_rows{job="walpost", slot="walpost", instance="a"}', values: 0x5 7x20}
    alert_rule_test:
      - {alertname: WalpostUndeliveredRows, eval_time: 10m}
      - alertname: WalpostUndeliveredRows
        eval_time: 18m
        exp_alerts:
          - exp_labels: {job: walpost, slot: walpost, severity: warning}
            exp_annotations:
              summary: "7 outbox rows may never have reached Kafka."
              runbook: docs/runbook.md#walpostundeliveredrows

  - name: walpost_cleanup_blocked stays unhealthy
    interval: 1m
    input_series:
      - {series: 'walpost_cleanup_blocked{job="walpost", slot="walpost", instance="a"}', values: 0x5 1x40}
    alert_rule_test:
      - {alertname: WalpostCleanupBehind, eval_time: 20m}
      - alertname: WalpostCleanupBehind
        eval_time: 38m
        exp_alerts:
          - exp_labels: {job: walpost, slot: walpost, severity: warning}
            exp_annotations:
              summary: "Cleanup is blocked or behind, so the outbox grows."
              runbook: docs/runbook.md#walpostcleanupbehind
