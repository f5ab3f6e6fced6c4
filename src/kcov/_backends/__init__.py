"""The kernel matrix, the kernel product and the kernel's moments on one tile, behind one protocol."""
