"""Reads users' tables, in whatever form they come, and converts each once to Parquet."""

from freshrank.stores.tables.dataset import Dataset, ingest, ingest_file
from freshrank.stores.tables.table import Table, labels

__all__ = ["Dataset", "Table", "ingest", "ingest_file", "labels"]
