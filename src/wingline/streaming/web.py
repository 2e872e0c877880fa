"""The web page, WebRTC signalling (WHEP) and HTTP frame polling."""

import asyncio
import re
import secrets
from base64 import b64encode
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from contextlib import asynccontextmanager
from hashlib import sha256
from pathlib import Path
from typing import NoReturn

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.requests import ClientDisconnect

from wingline.errors import InputError, RefusalError, WinglineError
from wingline.streaming.polling import PollingViewer
from wingline.streaming.rtp_viewer import RtpViewer
from wingline.streaming.streams import MAX_VIEWERS, EncodedStream, StreamFullError
from wingline.streaming.webrtc import WebRtcViewer
from wingline.streaming.webrtc_sdp import SdpOffer
from wingline.transport.http_auth import HttpError

MAX_BODY_BYTES = 64 * 1024
_BODY_TIMEOUT_S = 10
_PAGE_DIRECTORY = Path(__file__).with_name("page")
_INLINE_SCRIPT = re.findall(
    "(?s)<script>(.*?)</script>", (_PAGE_DIRECTORY / "index.html").read_text("utf-8")
)[0]
_INLINE_SCRIPT_HASH = b64encode(sha256(_INLINE_SCRIPT.encode()).digest()).decode()
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'self'; script-src 'self' 'sha256-{_INLINE_SCRIPT_HASH}'; "
        "frame-ancestors 'none'; base-uri 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def create_web_app(
    streams: Mapping[str, EncodedStream],
    control_router: APIRouter | None = None,
    has_camera: Callable[[], bool | None] = lambda: None,
    connect_timeout_s: float = 10,
    outage_threshold_s: float = 4,
    polling_timeout_s: float = 10,
) -> FastAPI:
    """Create the app. Its server must set `state.access_control`, which depends on the address.

    `has_camera` returns None where that is unknown. The timeouts are passed to
    `WebRtcViewer.run` and `PollingViewer`.
    """
    sessions = _SessionTable(streams)
    app = FastAPI(lifespan=sessions.manage_lifespan, openapi_url=None)
    app.middleware("http")(_authenticate_request)
    app.add_exception_handler(WinglineError, _handle_error)

    @app.get("/api/streams")
    async def describe_streams(request: Request) -> dict[str, object]:
        can_control = control_router is not None and request.state.role == "operator"
        return {"streams": list(streams), "controls": can_control, "has_camera": has_camera()}

    @app.post("/whep/{name}")
    async def start_webrtc(name: str, request: Request) -> Response:
        offer = SdpOffer(await read_request_body(request, "application/sdp"))
        stream = sessions.get_available_stream(name)
        viewer = WebRtcViewer(stream, request.scope["client"][0], offer)
        answer = await viewer.create_answer(request.scope["server"][0])
        headers = sessions.start(viewer, viewer.run(connect_timeout_s, outage_threshold_s))
        return Response(answer, 201, headers, "application/sdp")

    @app.options("/whep/{name}")
    async def describe_endpoint(name: str) -> Response:
        return Response(None, 204, {"Accept-Post": "application/sdp"})

    @app.post("/frames/{name}")
    async def start_polling(name: str, request: Request) -> Response:
        stream = sessions.get_available_stream(name)
        viewer = PollingViewer(stream, request.scope["client"][0], polling_timeout_s)
        viewer.play()
        return JSONResponse({"codec": stream.codec}, 201, sessions.start(viewer, viewer.run()))

    @app.get("/sessions/{token}")
    async def fetch_frames(token: str) -> Response:
        viewer, _ = sessions[token]
        frames = await viewer.fetch_frames() if isinstance(viewer, PollingViewer) else b""
        return Response(frames, media_type="application/octet-stream")

    @app.patch("/sessions/{token}")
    async def ignore_candidates(token: str) -> Response:
        # Players send trickle ICE candidates, which are unused, like those in the offer.
        return Response(None, 204 if token in sessions else 404)

    @app.delete("/sessions/{token}")
    async def end_session(token: str) -> Response:
        _, task = sessions[token]
        task.cancel()
        return Response()

    if control_router:
        app.include_router(control_router, dependencies=[Depends(_require_operator)])
    app.mount("/", StaticFiles(directory=_PAGE_DIRECTORY, html=True))
    return app


class _SessionTable(dict[str, tuple[RtpViewer, asyncio.Task[None]]]):
    """Maps each secret session token to a viewer and the task that runs it."""

    def __init__(self, streams: Mapping[str, EncodedStream]) -> None:
        self._streams = streams

    def __missing__(self, token: str) -> NoReturn:
        raise HTTPException(404, "no such session")

    def get_available_stream(self, name: str) -> EncodedStream:
        if name not in self._streams:
            raise HTTPException(404, f"no such stream: {name}")
        if max(len(self), len(self._streams[name].viewers)) >= MAX_VIEWERS:
            raise StreamFullError
        return self._streams[name]

    def start(self, viewer: RtpViewer, coroutine: Coroutine[None, None, None]) -> dict[str, str]:
        """Run `coroutine` as the session of `viewer`, and return the headers that identify it."""
        token, task = secrets.token_urlsafe(16), asyncio.create_task(coroutine)
        self[token] = viewer, task
        task.add_done_callback(lambda _: self.pop(token))
        return {"Location": f"/sessions/{token}", "ETag": f'"{token}"'}

    @asynccontextmanager
    async def manage_lifespan(self, app: FastAPI) -> AsyncIterator[None]:
        yield
        tasks = [task for _, task in self.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def read_request_body(request: Request, media_type: str) -> str:
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != media_type:
        raise HTTPException(415, f"Content-Type must be {media_type}")
    if int(request.headers.get("content-length", MAX_BODY_BYTES + 1)) > MAX_BODY_BYTES:
        raise HTTPException(413, f"Content-Length is required, up to {MAX_BODY_BYTES} bytes")
    try:
        body = await asyncio.wait_for(request.body(), _BODY_TIMEOUT_S)
    except (TimeoutError, ClientDisconnect) as error:
        raise HTTPException(408, f"no complete request body within {_BODY_TIMEOUT_S} s") from error
    return body.decode(errors="replace")


async def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, InputError):
        return JSONResponse({"detail": str(error)}, 400)
    status = 406 if isinstance(error, RefusalError) else 503
    return JSONResponse({"detail": str(error)}, status)


async def _authenticate_request(
    request: Request, call_next: Callable[[Request], Awaitable[Response]]
) -> Response:
    # Other sites may link to the page. The Content-Security-Policy forbids framing it.
    is_link = request.method == "GET" and request.scope["path"] == "/"
    try:
        request.state.role = request.app.state.access_control.authenticate_request(
            request.scope["client"], request.headers, is_link
        )
    except HttpError as error:
        response: Response = JSONResponse({"detail": error.reason}, error.status, error.headers)
    else:
        response = await call_next(request)
    response.headers.update(_SECURITY_HEADERS)
    return response


async def _require_operator(request: Request) -> None:
    if request.state.role != "operator":
        raise HTTPException(403, "this request requires the operator role")
