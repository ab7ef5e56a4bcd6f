apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaConnect
metadata:
  name: cluster
spec:
  bootstrapServers: kafka:9092
  tls: {}
  authentication:
    type: scram-sha-512
    username: relay
    passwordSecret: {secretName: user, password: password}
  config:
    key.converter: org.apache.kafka.connect.storage.StringConverter
    value.converter: org.apache.kafka.connect.json.JsonConverter
    value.converter.schemas.enable: false
---
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaConnector
metadata:
  name: archive
spec:
  class: org.apache.kafka.connect.file.FileStreamSinkConnector
---
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaConnector
metadata:
  name: orders
  labels:
    strimzi.io/cluster: cluster
spec:
  class: io.debezium.connector.postgresql.PostgresConnector
  tasksMax: 1
  config:
    database.hostname: db
    database.port: 5433
    database.user: app
    database.password: ${env:DB_PASSWORD}
    database.dbname: shop
    topic.prefix: shop
    plugin.name: pgoutput
    table.include.list: public\.outbox.*
    transforms: outbox
    transforms.outbox.type: io.debezium.transforms.outbox.EventRouter
    transforms.outbox.route.topic.replacement: ${routedByValue}.events
    transforms.outbox.table.expand.json.payload: true
