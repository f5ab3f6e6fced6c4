"""One domain's covariance as an operator, exact or on landmarks, and the choice. None knows a method."""
