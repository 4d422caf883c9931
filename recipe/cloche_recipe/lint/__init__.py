"""Warns of likely mistakes in recipes that load."""
