"""Benchmarks and the paper's experiments. Run each as `python -m bench.<name>`."""
