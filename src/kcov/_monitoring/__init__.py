"""A frozen model on a batch without labels: the score to expect, and the columns to blame."""
