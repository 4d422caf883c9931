"""Reads amplihack's dialect and Amplifier's into one model, and tells the two apart."""
