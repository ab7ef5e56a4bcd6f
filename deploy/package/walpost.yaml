# Every user can read this file. Passwords go in walpost.env, which only root can.
postgres:
  url: postgres://walpost@localhost/app
  slot: walpost

kafka:
  brokers: [localhost:9092]
  # tls: {enabled: true}
  # sasl: {mechanism: scram-sha-512, username: walpost, password: "${KAFKA_PASSWORD}"}

tables: [public.outbox]

# /metrics, /healthz and /readyz
listen: 127.0.0.1:9877
