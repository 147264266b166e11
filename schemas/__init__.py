"""Messages, tables and settings."""
