"""Run records: how they are stored, and what is read back from them."""
