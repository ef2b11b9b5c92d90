"""The methods that retrain on synthetic examples: CCMCL, and its baseline."""
