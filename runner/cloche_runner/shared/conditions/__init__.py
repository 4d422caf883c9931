"""The condition languages of both dialects."""
