"""The freshrank command."""
