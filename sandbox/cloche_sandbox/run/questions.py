"""Answers what a runner asks about agents, sub-recipes and shells. The gateway answers on the network and retries."""

from pathlib import Path

from cloche_sandbox.channel import messages
from cloche_sandbox.channel.session import Handlers
from cloche_sandbox.channel.wire import Wire
from cloche_sandbox.gateway.model_access import ModelAccess
from cloche_sandbox.run.active import ActiveRun
from cloche_sandbox.run.chosen_recipes import ChosenRecipes
from cloche_sandbox.run.layout import Layout
from cloche_sandbox.run.preparation import Prepared
from cloche_sandbox.run.request import places_for

NO_AGENT = "no agent CLI is granted to nested recipes; see --agent"


class Questions:
    """For one sandbox. What only some runs need is imported when it is first asked for."""

    def __init__(self, run: ActiveRun, prepared: Prepared) -> None:
        """Raises ClocheError if the run cannot go ahead: see `ChosenRecipes` and `endpoint_of`."""
        self._run = run
        self._agent = prepared.contents.agent
        self._places = places_for(run.job.request, run.caller)
        self._chosen = ChosenRecipes(run.job, run.policy, self._places, _hidden_in(prepared.layout), run.record)
        self.model: ModelAccess | None = None  # for the gateway, if agent steps may run
        if agent := prepared.contents.usable_agent:
            from cloche_sandbox.agents.calls import endpoint_of

            self.model = ModelAccess(endpoint_of(agent), run.policy.agents.max_requests)

    def serve(self, wire: Wire, handlers: Handlers) -> None:
        """Adds a handler for each question."""
        run = self._run

        def compile_nested(question: messages.Compile) -> None:
            from cloche_sandbox.amplihack import nested

            wire.answer(question.id, nested.compile_request(question.body, run.policy, self._places))

        def end_nested(question: messages.NestedEnds) -> None:
            from cloche_sandbox.amplihack import nested

            wire.answer(question.id, nested.result(question, run.reporter))

        handlers.on(messages.Compile, compile_nested)
        handlers.on(messages.NestedEnds, end_nested)
        handlers.on(messages.Choose, lambda question: wire.answer(question.id, self._chosen.answer(question)))
        if self._agent and self.model:
            from cloche_sandbox.agents.calls import AgentSteps

            AgentSteps(self._agent, self.model, run.reporter, wire, run.controls.confirm).add_handlers(handlers)
        else:
            _refuse_agents(self._agent.refusal if self._agent else NO_AGENT, wire, handlers)
        if run.job.shell:
            run.job.shell(wire, handlers)


def _refuse_agents(reason: str, wire: Wire, handlers: Handlers) -> None:
    handlers.on(messages.AgentBegins, lambda question: wire.answer(question.id, {"refusal": reason}))
    handlers.on(messages.AgentEnds, lambda question: wire.answer(question.id, {"limit": ""}))
    handlers.on(messages.ToolCall, lambda question: wire.answer(question.id, {"reason": "No agent step is running."}))


def _hidden_in(layout: Layout) -> set[Path]:
    scanned = zip(layout.areas, layout.scans, strict=True)
    return {Path(area.source, path) for area, scan in scanned if area.source for path in scan.hidden}
