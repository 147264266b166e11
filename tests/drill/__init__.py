"""The fault drill and the soak. docs/guarantees.md describes their method."""
