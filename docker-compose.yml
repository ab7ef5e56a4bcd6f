# A playground: Postgres, Kafka, walpost, and a writer that places an order a second.
#
#   docker compose up --build --detach
#   docker compose exec kafka /opt/kafka/bin/kafka-console-consumer.sh \
#     --bootstrap-server kafka:19092 --topic outbox.event.order --from-beginning
#   curl 127.0.0.1:9877/metrics
#   docker compose down --volumes
name: walpost

x-walpost: &walpost
  build: .
  environment:
    WALPOST_POSTGRES: postgres://postgres:postgres@postgres/shop?sslmode=disable
    WALPOST_KAFKA: kafka:19092

services:
  postgres:
    image: postgres:18
    command: [postgres, -c, wal_level=logical]
    environment:
      POSTGRES_PASSWORD: postgres
      POSTGRES_DB: shop
    ports: ["127.0.0.1:5432:5432"]
    healthcheck:
      # Over TCP, because the image's set-up server answers on its socket only.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
      interval: 1s
      retries: 60

  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_NUM_PARTITIONS: 3
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    ports: ["127.0.0.1:9092:9092"]

  # Creates the outbox table and the publication, then exits.
  init:
    <<: *walpost
    command: [init]
    depends_on:
      postgres: { condition: service_healthy }

  walpost:
    <<: *walpost
    # The writer may commit before the slot exists; send those rows too.
    command: [run, --backfill, all]
    restart: unless-stopped
    ports: ["127.0.0.1:9877:9877"]
    depends_on:
      init: { condition: service_completed_successfully }
      kafka: { condition: service_started }

  writer:
    image: postgres:18
    init: true
    environment:
      PGHOST: postgres
      PGUSER: postgres
      PGPASSWORD: postgres
      PGDATABASE: shop
    entrypoint: [sh, -c]
    command:
      - |
        exec psql --quiet --set ON_ERROR_STOP=1 <<'SQL'
        CREATE TABLE IF NOT EXISTS orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, total_cents int NOT NULL);
        WITH placed AS (INSERT INTO orders (total_cents) VALUES (100 + random() * 9900) RETURNING *)
        INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload)
        SELECT 'order', id::text, 'OrderPlaced', to_jsonb(placed) FROM placed \watch 1
        SQL
    restart: unless-stopped
    depends_on:
      init: { condition: service_completed_successfully }
