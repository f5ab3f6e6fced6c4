"""Algebra that knows no kernel: LAPACK's eigenpairs, block Krylov, matrix functions and moments."""
