"""Fitted state to a file or a pickle and back, with the checks of what is read, and the older formats."""
