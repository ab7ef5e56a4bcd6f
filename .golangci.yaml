version: "2"

run:
  allow-parallel-runners: true
  build-tags: [large]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        no-io:
          files: ["${base-path}/decoder/**", "${base-path}/checkpoint/**", "!$test"]
          deny:
            - { pkg: os, desc: &no-io "decoder and checkpoint do no I/O" }
            - { pkg: net, desc: *no-io }
            - { pkg: log, desc: *no-io }
            - { pkg: syscall, desc: *no-io }
            - { pkg: database/sql, desc: *no-io }
            - { pkg: github.com/jackc/pgx/v5$, desc: *no-io }
            - { pkg: github.com/jackc/pgx/v5/pgconn, desc: *no-io }
            - { pkg: github.com/jackc/pgx/v5/pgxpool, desc: *no-io }
            - { pkg: github.com/IBM/sarama, desc: *no-io }
            - { pkg: github.com/walpost/walpost/replication, desc: *no-io }
            - { pkg: github.com/walpost/walpost/sink, desc: *no-io }
        replication:
          files: ["${base-path}/replication/**"]
          deny:
            - { pkg: github.com/walpost/walpost/sink, desc: &one-end "only the relay loop knows both Postgres and Kafka" }
        sink:
          files: ["${base-path}/sink/**"]
          deny:
            - { pkg: github.com/walpost/walpost/replication, desc: *one-end }
        applications:
          # What applications import, and the example of it, must not pull in the relay.
          files: ["${base-path}/outbox/**", "${base-path}/inbox/**", "${base-path}/examples/**"]
          list-mode: lax
          allow:
            - github.com/walpost/walpost/outbox$
            - github.com/walpost/walpost/inbox$
          deny:
            - { pkg: github.com/walpost/walpost, desc: &standalone "applications import nothing of the relay" }
            - { pkg: github.com/IBM/sarama, desc: *standalone }
            - { pkg: github.com/jackc/pglogrepl, desc: *standalone }
        product:
          files: ["$all", "!$test", "!${base-path}/test/**"]
          deny:
            - { pkg: github.com/walpost/walpost/test, desc: &test-only "test servers stay out of the binary" }
            - { pkg: github.com/twmb/franz-go/pkg/kfake, desc: *test-only }
            - { pkg: github.com/fergusstrange/embedded-postgres, desc: *test-only }
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/walpost/walpost

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
