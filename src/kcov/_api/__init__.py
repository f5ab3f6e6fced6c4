"""The public classes and functions, which check their arguments, call down and hold the fitted state."""
