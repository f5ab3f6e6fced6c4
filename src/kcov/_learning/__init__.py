"""The learners: a few hypotheses about the shift, weighed by evidence, and the predictor that they leave."""
