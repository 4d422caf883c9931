"""Run records, and what is read back from them."""
