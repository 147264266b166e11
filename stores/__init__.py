"""Redis, Kafka, model versions, tables and the Spark session."""
