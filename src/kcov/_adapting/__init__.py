"""From a fitted source and a target to an answer: hypotheses, evidence, weights and the report."""
