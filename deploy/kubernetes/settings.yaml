# Passwords go in the Secrets `freshrank-stores` and `freshrank-keys`, which you create.
apiVersion: v1
kind: ConfigMap
metadata:
  name: freshrank
data:
  FRESHRANK_KAFKA_BOOTSTRAP: kafka:9092
  FRESHRANK_KAFKA_PARTITIONS: "12"
  # Both must outlive the pods. `stream` writes to both: its learner's checkpoints, and the archive.
  FRESHRANK_MODELS_DIR: s3://my-bucket/freshrank/models
  FRESHRANK_ARCHIVE_DIR: s3://my-bucket/freshrank/archive
