# Passwords go in the Secrets `freshrank-stores` and `freshrank-keys`, which you create.
apiVersion: v1
kind: ConfigMap
metadata:
  name: freshrank
data:
  FRESHRANK_KAFKA_BOOTSTRAP: kafka:9092
  FRESHRANK_KAFKA_PARTITIONS: "12"
  FRESHRANK_MODELS_DIR: s3://my-bucket/freshrank/models
