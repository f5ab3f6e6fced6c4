"""The learners: the parts that both share, the classifier's own, and the regressor's in `regression`."""
