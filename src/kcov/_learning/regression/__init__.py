"""The regressor's own parts. Those that it shares with the classifier lie one folder up."""
