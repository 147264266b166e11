# The whole pipeline on one Docker host. docs/deploy.md gives the commands.
name: freshrank

x-freshrank: &freshrank
  image: freshrank:0.1.0
  build: { context: .., dockerfile: deploy/Dockerfile }
  init: true
  volumes: # shared and writable: it holds the models, the learner's checkpoints and the archive
    - home:/var/lib/freshrank
  depends_on:
    kafka: { condition: service_healthy }
    redis: { condition: service_healthy }

x-servers: &servers
  FRESHRANK_KAFKA_BOOTSTRAP: kafka:9092
  FRESHRANK_REDIS_URL: redis://redis:6379

x-probe: &probe
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 2m

services:
  kafka:
    image: apache/kafka:4.3.2
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      <<: *probe
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "kafka:9092"]

  redis:
    image: redis:8.8
    restart: unless-stopped
    command: [redis-server, --save, "300 1", --maxmemory-policy, noeviction]
    stop_grace_period: 2m  # for its last snapshot
    volumes:
      - redis:/data
    healthcheck:
      <<: *probe
      test: [CMD, redis-cli, ping]

  # For one-off commands: docker compose run cli train /data
  cli:
    <<: *freshrank
    profiles: [cli]
    environment: *servers

  stream:
    <<: *freshrank
    command: [stream]
    restart: unless-stopped
    environment:
      <<: *servers
      FRESHRANK_STREAM_METRICS_PORT: 9100
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9100/healthz')"]

  serve:
    <<: *freshrank
    command: [serve]
    restart: unless-stopped
    environment:
      <<: *servers
      FRESHRANK_SERVE_HOST: 0.0.0.0
      FRESHRANK_SERVE_PORT: 8080
      FRESHRANK_SERVE_API_KEY: ${FRESHRANK_SERVE_API_KEY:?set it to a long random string}
      FRESHRANK_SERVE_ADMIN_KEY: ${FRESHRANK_SERVE_ADMIN_KEY:-} # without it, admin calls are off
    ports:
      - 127.0.0.1:8080:8080
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz')"]

volumes:
  home:
  kafka:
  redis:
