"""Builds that report to a server with Prefect Cloud's rate limits."""

import json
import socket
import threading
from contextlib import suppress

import httpx
import pytest
import uvicorn
from fastapi import FastAPI, Request, Response, WebSocket, WebSocketDisconnect
from websockets.asyncio.client import connect

from tests.helpers.builds import read_json
from tests.helpers.processes import Api

BUILD = ("build", "a.jsonl", "--tokenizer", "bytes", "--out", "out", "--shard-size", "30kB")


class Cloud:
    """A real server behind the limits: a request over them gets 429 and Retry-After, and an event is not recorded."""

    def __init__(self, upstream):
        self.refuses = lambda path: False
        self.flow_runs, self.app = set(), FastAPI()

        @self.app.api_route("/api/{path:path}", methods=["GET", "POST", "PATCH"])
        async def forward(path: str, request: Request):
            if self.refuses(path):
                return Response(status_code=429, headers={"Retry-After": "1"})
            async with httpx.AsyncClient(timeout=60, headers={"Content-Type": "application/json"}) as client:
                answer = await client.request(request.method, f"{upstream}/{path}", content=await request.body())
            if path == "flow_runs/" and answer.is_success:
                self.flow_runs.add(answer.json()["id"])
            return Response(answer.content, answer.status_code, media_type="application/json")

        @self.app.websocket("/api/events/in")
        async def relay(websocket: WebSocket):
            await websocket.accept()
            async with connect(f"ws{upstream.removeprefix('http')}/events/in", subprotocols=["prefect"]) as server:
                await server.send(json.dumps({"type": "auth", "token": None}))
                await server.recv()
                with suppress(WebSocketDisconnect):
                    async for text in websocket.iter_text():
                        # The worst moment for the limit to strike: every task is known to run, and none to end.
                        if json.loads(text)["event"].endswith(("Pending", "Running")):
                            await server.send(text)


@pytest.fixture
def cloud(machine, prefect_url):
    cloud = Cloud(prefect_url)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
        machine.environment |= {"PREFECT_API_URL": url, "PREFECT_CLOUD_API_URL": url, "PREFECT_API_KEY": "key"}
        server = uvicorn.Server(uvicorn.Config(cloud.app, log_config=None))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        yield cloud
        server.should_exit = True
        thread.join()


def test_tasks_whose_last_events_are_lost_get_the_states_that_they_ended_in(machine, cloud, prefect_url):
    refusals = iter([True, False] * 3)
    cloud.refuses = lambda path: next(refusals, False)
    machine.run(*BUILD)
    assert Api(prefect_url).task_states(cloud.flow_runs.pop()) == {"COMPLETED"}

    with (machine.folder / "a.jsonl").open("a") as file:
        file.write("{not JSON\n")
    machine.run(*BUILD, status=1)
    assert Api(prefect_url).task_states(cloud.flow_runs.pop()) == {"COMPLETED", "FAILED"}


def test_a_limit_that_strikes_after_the_build_does_not_fail_it(machine, cloud, prefect_url):
    cloud.refuses = lambda path: path.startswith("task_runs")
    machine.run(*BUILD, PREFECT_CLIENT_MAX_RETRIES="1")
    run = read_json(machine.folder, "out", "run.json")["flow_run"]
    assert Api(prefect_url).run(run)["state_type"] == "COMPLETED"
    assert not list(machine.home.glob("tokenmill/*/runs/*")), "the next build would take its tasks for crashed"
