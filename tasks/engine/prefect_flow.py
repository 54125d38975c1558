"""The process that tells Prefect of a run: it reads a `Tracker`'s events, one on each line.

With no server set, it embeds one. That opens no port, and writes to Prefect's usual database.
"""

import asyncio
import json
import sys
from datetime import UTC, datetime
from typing import Any
from uuid import UUID, uuid4

from prefect import Flow, Task, states
from prefect.client.orchestration import PrefectClient, get_client
from prefect.client.schemas import TaskRunResult
from prefect.client.schemas.actions import ArtifactCreate, LogCreate
from prefect.settings import get_current_settings

from sta_core.credentials import redacted


class FlowRun:
    """Each method takes one kind of event."""

    def __init__(self, client: PrefectClient) -> None:
        self.client, self.is_own, self.has_ended = client, False, False
        self.tasks: dict[str, UUID] = {}
        self.waiting: set[UUID] = set()

    async def flow(self, name: str, parameters: Any, run: str = "") -> None:
        """`run` is a deployment's flow run, whose state Prefect keeps itself."""
        if run:
            self.id = UUID(run)
            return
        flow, running = Flow(_placeholder, name=name), _state("Running")
        created = await self.client.create_flow_run(flow, parameters=parameters, state=running)
        self.id, self.is_own = created.id, True

    async def task(self, name: str, state: str, inputs: list[str]) -> None:
        edges: Any = {each: [TaskRunResult(id=self.tasks[each])] for each in inputs}
        task = Task(_placeholder, name=name)
        task.task_key = name
        created = await self.client.create_task_run(
            task, self.id, str(uuid4()), name=name, task_inputs=edges
        )
        self.tasks[name] = created.id
        self.waiting.add(created.id)
        if state == "Cached":
            await self.state(name, "Running")  # Gives it a place on the timeline.
            await self.state(name, state)

    async def state(self, name: str, state: str, text: str = "") -> None:
        self.waiting.discard(self.tasks[name])
        await self.client.set_task_run_state(self.tasks[name], _state(state, text), True)

    async def log(self, name: str, level: int, text: str, created: float) -> None:
        time: Any = datetime.fromtimestamp(created, UTC)
        entry = LogCreate(name=name, level=level, message=text, timestamp=time, flow_run_id=self.id)
        await self.client.create_logs([entry])

    async def artifact(self, **content: Any) -> None:
        await self.client.create_artifact(ArtifactCreate(flow_run_id=self.id, **content))

    async def end(self, state: str, text: str) -> None:
        self.has_ended = True
        for task in self.waiting:
            await self.client.set_task_run_state(task, _state("NotReady"), True)
        if self.is_own:
            await self.client.set_flow_run_state(self.id, _state(state, text), True)


def _placeholder(request: Any = None) -> None:
    """Prefect names a flow or a task by a function, though the work is done elsewhere."""


def _state(name: str, text: str = "") -> states.State[Any]:
    kind = getattr(states, {"Cached": "Completed", "NotReady": "Pending"}.get(name, name))
    return kind(name=name, message=text or None)


def _client() -> PrefectClient:
    if get_current_settings().api.url:
        return get_client()
    from prefect.server.api.server import create_app

    return PrefectClient(create_app(ephemeral=True))


async def follow() -> None:
    async with _client() as client:
        run = FlowRun(client)
        while line := await asyncio.to_thread(sys.stdin.readline):
            event = json.loads(line)
            await getattr(run, event.pop("event"))(**event)
        if not run.has_ended:
            await run.end("Crashed", "The run's process was killed.")


if __name__ == "__main__":
    try:
        asyncio.run(follow())
    except Exception as error:
        print(redacted(f"{type(error).__name__}: {error}"))
        sys.exit(1)
