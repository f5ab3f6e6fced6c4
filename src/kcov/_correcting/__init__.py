"""Finding what changed between two tables, and undoing that in the target's rows."""
