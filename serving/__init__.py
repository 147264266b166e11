"""The serving worker and its client."""
