"""The methods whose loss follows a teacher network: DPNCL, and its baseline."""
