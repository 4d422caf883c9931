"""The operator's policy, and the compiler from recipe, context and policy to a plan."""
