# Two relays on one slot: one leads, the other takes over. docs/install.md has the steps.
apiVersion: v1
kind: ConfigMap
metadata:
  name: walpost
data:
  walpost.yaml: |
    postgres:
      url: postgres://walpost@postgres/app
      password_file: /run/secrets/walpost/postgres-password
    kafka:
      brokers: [kafka:9092]
    tables: [public.outbox]
    listen: 0.0.0.0:9877
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: walpost
  labels: &labels {app.kubernetes.io/name: walpost}
spec:
  replicas: 2
  selector:
    matchLabels: *labels
  # A standby is ready once it reaches both servers, so a broken release replaces nothing.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: *labels
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9877"}
    spec:
      # Longer than shutdown_timeout, so that a stop can drain and confirm.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      # They would arrive as WALPOST_* variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      containers:
        - name: walpost
          # Build it from the Dockerfile, and name your registry here.
          image: registry.example/walpost:dev
          args: [run]
          env:
            - {name: WALPOST_CONFIG, value: /etc/walpost/walpost.yaml}
          ports:
            - {name: http, containerPort: 9877}
          # Never /readyz: a restart cures no outage of Postgres or Kafka.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            # Leaves room for an event of kafka.max_record_size.
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/walpost, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/walpost, readOnly: true}
      volumes:
        - name: config
          configMap: {name: walpost}
        - name: secrets
          secret: {secretName: walpost}
---
apiVersion: v1
kind: Service
metadata:
  name: walpost
  labels: &labels {app.kubernetes.io/name: walpost}
spec:
  clusterIP: None
  # An unready relay is the one whose metrics matter.
  publishNotReadyAddresses: true
  selector: *labels
  ports:
    - {name: http, port: 9877, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: walpost
spec:
  maxUnavailable: 1
  # Both relays are unready while Kafka is down, which must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: walpost}
