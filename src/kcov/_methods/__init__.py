"""KWC, KOT and the distances, as formulas on covariances, and the fitted state that they leave behind."""
