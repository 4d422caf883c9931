"""Holds the operator's policy, and the compiler that makes a plan from a recipe, its context and that policy."""
