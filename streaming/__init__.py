"""The Spark streaming job."""
