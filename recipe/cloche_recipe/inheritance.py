"""Joins a recipe to the parent that it `extends`."""

from cloche_recipe.model import Recipe, Recursion
from cloche_runner.shared.errors import ClocheError


def inherit(parent: Recipe, child: Recipe) -> Recipe:
    """Returns the child with its parent's steps first. Where both set a value, the child's wins."""
    inherited = {step.id: step for step in parent.steps}
    for step in child.steps:
        if step.id in inherited:
            other = inherited[step.id].origin.at("id")
            raise ClocheError(
                f"{step.origin.at('id')}: Duplicate step id: '{step.id}' is inherited from {other}; rename one"
            )
    return child._replace(
        steps=parent.steps + child.steps,
        tags=tuple(dict.fromkeys(parent.tags + child.tags)),
        context={**parent.context, **child.context},
        context_validation={**parent.context_validation, **child.context_validation},
        hooks={**parent.hooks, **child.hooks},
        recursion=parent.recursion if child.recursion == Recursion() else child.recursion,
        weight=parent.weight + child.weight,
    )
