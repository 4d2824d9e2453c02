"""From someone else's model to an expert folder. No model file runs code here."""
