"""Runs a plan's steps.

`interpreter` goes through a recipe, and `actions` does what one step says. They pass a `scope.Scope` down, and get a
`results.StepResult` back.
"""
