"""Interest, recall, features and scoring: array code with no I/O."""
