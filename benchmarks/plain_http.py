"""The baseline HTTP server: Starlette on uvicorn, which ranks each request as it comes.

It has the worker's own ranking code and the same parser and event loop, and checks no key or
origin. It calls Redis on the loop, which is quicker than a thread for each request.
"""

import gc
import uuid
from contextlib import suppress

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request as Call
from starlette.responses import Response as Reply
from starlette.routing import Route

from freshrank.deploy.processes import Processes
from freshrank.schemas.messages import Request
from freshrank.serving.http.server import listen
from freshrank.serving.recommender import Recommender
from freshrank.stores.settings_file import load_settings


def main() -> None:
    settings = load_settings()
    recommender = Recommender(settings)
    recommender.answer([Request("warm-up", 0)])

    async def recommend(call: Call) -> Reply:
        query = call.query_params
        request = Request(uuid.uuid4().hex, int(query["user"]), query["slot"], int(query["n"]))
        [response] = recommender.answer([request])
        return Reply(msgspec.json.encode(response), media_type="application/json")

    app = Starlette(routes=[Route("/v1/recommend", recommend)])
    config = uvicorn.Config(app, loop="uvloop", http="httptools", log_level="error")
    gc.freeze()
    with listen("127.0.0.1", 0, "serve.") as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with Processes(settings.home_path).announce("http", url):
            uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
