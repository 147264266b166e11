"""A small shop that gets its recommendations from freshrank. See docs/tutorial.md."""
