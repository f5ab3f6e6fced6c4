"""Kernels and their bandwidths, and passes over rows within a budget, on threads or a cluster."""
