"""Decides when a step is timed out, and warns of timeouts that are likely to end healthy work."""

from collections.abc import Iterator

from cloche_recipe.model import Recipe, Step, every_step

ADVISED_NETWORK_FLOOR = 1800


def seconds_for(step: Step, cap: int | None, network_floor: int | None) -> int | None:
    """Returns a step's timeout under the policy, or None if it has none.

    A cap of 0 lifts every timeout. Any other wins over the floor, and spares recipe steps, since it bounds their steps.
    """
    if cap == 0:
        return None
    own = _with_floor(step, network_floor)
    if cap is None or step.kind not in ("bash", "agent"):
        return own
    if own is None:
        return cap
    return min(own, cap)


def _with_floor(step: Step, network_floor: int | None) -> int | None:
    if not step.timeout:
        return None
    is_below_floor = network_floor and step.timeout < network_floor
    if is_below_floor and step.kind == "bash" and _uses_network(step):
        return network_floor
    return step.timeout


def _uses_network(step: Step) -> bool:
    from cloche_recipe.commands.judgement import uses_network

    return uses_network(step.command or "")


def warnings(recipe: Recipe) -> Iterator[str]:
    """Yields a warning for each doubtful timeout in a recipe. It is a rule for `lint.warnings`."""
    for step in every_step(recipe.steps):
        if not step.timeout:
            continue
        if concern := _concern(step, step.timeout):
            field = "timeout" if "timeout" in step.origin.lines else "timeout_seconds"
            yield f"{step.origin.at(field)}: step '{step.id}' has a timeout of {step.timeout}s {concern}"


def _concern(step: Step, seconds: int) -> str | None:
    if step.kind == "agent":
        return "on an agent, which may be cut off in mid-work; remove it, or use --step-timeout for one run"
    if step.kind == "recipe":
        return None
    if not _uses_network(step):
        return "but no network use, so it may only end slow, healthy work; remove it unless the command can hang"
    if seconds < ADVISED_NETWORK_FLOOR:
        return f"on network use, which a slow link can exceed; allow at least {ADVISED_NETWORK_FLOOR}s"
    return None
