"""Merging batches, and corrections from standards that two instruments measured."""
