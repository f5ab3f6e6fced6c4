"""One model of a table's columns: each one's profile, its change between domains, and its correction."""
