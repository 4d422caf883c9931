"""Warnings about recipes that load."""
