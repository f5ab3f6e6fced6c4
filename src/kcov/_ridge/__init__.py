"""The base predictor: linear and kernel ridge regression, fitted on the source alone."""
