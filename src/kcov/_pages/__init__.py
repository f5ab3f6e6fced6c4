"""A result as one HTML page to hand over, drawn from the plain dict that its `to_dict` gives."""
