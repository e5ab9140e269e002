"""The servers beside which benchmarks/serving.py measures `tfthaw serve`.

MODEL=path ENGINE=tensorflow|onnxruntime uvicorn --factory serving_peers:fastapi_app
python benchmarks/serving_peers.py granian|granian-asgi|uvicorn PORT      with a handler that does nothing
"""

import os
import sys


def fastapi_app():
    """As such servers are usually written, but with the model called directly, which spares a thread."""
    import engines
    import numpy as np
    from fastapi import FastAPI, Request
    from fastapi.responses import JSONResponse

    predict = getattr(engines, os.environ["ENGINE"])(os.environ["MODEL"])
    dtype = np.dtype(os.environ["DTYPE"])
    app = FastAPI()

    @app.post("/v1/models/default:predict")
    async def handle(request: Request):
        instances = np.array((await request.json())["instances"], dtype)
        return JSONResponse({"predictions": predict(instances).tolist()})

    predict(np.load(os.environ["INPUTS"])[:1])
    print("ready", flush=True)
    return app


async def empty_asgi(scope, receive, send):
    while (await receive()).get("more_body"):
        pass
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"2")]})
    await send({"type": "http.response.body", "body": b"{}"})


async def empty_handler(exchange):
    while not (await exchange.read())[1]:
        pass
    await exchange.reply(200, [("content-type", "application/json")], b"{}")


async def on_granian(kind, port):
    from granian.server.embed.asyncio import Server

    from tfthaw.serve.http_server import http_server

    if kind == "granian":
        await http_server(empty_handler, "127.0.0.1", port).serve()
    else:
        await Server(empty_asgi, port=port, interface="asginl", log_enabled=False).serve()


if __name__ == "__main__":
    import uvicorn
    import uvloop

    print("ready", flush=True)
    if sys.argv[1] == "uvicorn":
        uvicorn.run(empty_asgi, port=int(sys.argv[2]), lifespan="off", access_log=False, log_level="error")
    else:
        uvloop.run(on_granian(sys.argv[1], int(sys.argv[2])))
