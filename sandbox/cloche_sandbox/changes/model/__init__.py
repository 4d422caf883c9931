"""Defines what a change set is made of, and how it is stored."""
