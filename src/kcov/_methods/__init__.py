"""KWC, KOT and the distances as formulas, and the fitted state that they leave. None knows a solver."""
