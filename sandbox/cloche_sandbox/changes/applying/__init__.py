"""Carries out `apply` and `undo`, each all or nothing."""
