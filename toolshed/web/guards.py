"""Who may use the app: every request passes through `Guard` before any page sees it."""

from __future__ import annotations

import base64
import hashlib
import hmac
import ipaddress
import re
from collections.abc import Collection

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolshed.web.image_store import MAX_UPLOAD_BYTES, MAX_VIDEO_UPLOAD_BYTES
from toolshed.web.responses import Json

MAX_BODY_BYTES = 2**20
_UPLOAD_LIMITS = {"/api/images": MAX_UPLOAD_BYTES, "/api/videos": MAX_VIDEO_UPLOAD_BYTES}

_HOST = re.compile(r"(?:\[(?P<six>[0-9a-f:.]+)\]|(?P<name>[a-z0-9._-]+))(?::(?P<port>[0-9]{1,5}))?")
_STYLE = (
    ":root{color-scheme:light dark;font:15px/1.5 system-ui,sans-serif}"
    "body{max-width:30em;margin:20vh auto;padding:0 1em}form{display:flex;gap:.5em}"
    "input,button{padding:.4em .8em;font:inherit}input{flex:1}"
)
_SIGN_IN = (
    '<!doctype html><html lang="en"><meta charset="utf-8"><title>Toolshed</title>'
    '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
    "<style>{style}</style><h1>Toolshed</h1><p>{lead} Open the link that the app printed when it started, "
    'or paste the token from the end of that link.</p><form><input name="token" type="password" '
    'aria-label="Token" placeholder="Token" autofocus><button>Open</button></form></html>'
)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self' data: blob:; "
        f"style-src 'self' 'sha256-{base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()}'; "
        "base-uri 'none'; form-action 'self'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Guard:
    """Checks Host, Origin, the token and a body's size, and adds the security headers.

    Args:
        token: It comes once as `?token=` and then as a cookie, or each time as `Authorization: Bearer`.
        names: Host names to answer to besides `localhost`. The port is free, as a tunnel changes it.
    """

    def __init__(self, app: ASGIApp, token: str, names: Collection[str] = ()) -> None:
        self._app = app
        self._token = token
        self._names = {"localhost", *(name.lower() for name in names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        request = Request(scope)
        limit = _UPLOAD_LIMITS.get(scope["path"], MAX_BODY_BYTES)
        too_large = f"That is over the limit of {limit >> 20} MB. Send something smaller."
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise HTTPException(413, too_large)
            return message

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        answer = self._intercept(request)
        if answer is None and int(request.headers.get("content-length", 0)) > limit:
            answer = Json({"error": too_large}, 413)
        await (answer or self._app)(scope, counted, with_headers)

    def _intercept(self, request: Request) -> Response | None:
        """A refusal, or the redirect that swaps a token for its cookie. None lets the request through."""
        headers, is_front = request.headers, request.scope["path"] == "/" and request.method == "GET"
        host = _HOST.fullmatch(headers.get("host", "").lower())
        if host is None or not self._is_ours(host["six"] or host["name"]):
            return Json({"error": "The app does not answer to this host name. Open it as localhost."}, 403)
        # Browsers send a cookie to every port of a host, so another port's pages are strangers too.
        foreign = headers.get("origin", f"http://{host[0]}") not in (
            f"http://{host[0]}",
            f"https://{host[0]}",
        )
        if foreign or (headers.get("sec-fetch-site") in ("same-site", "cross-site") and not is_front):
            return Json({"error": "The request came from another site. Use the app's own page."}, 403)

        cookie = f"toolshed-{host['port'] or 80}"
        given = request.query_params.get("token") if is_front else None
        if given is not None and self._is_token(given):
            redirect = RedirectResponse("./", 303)
            redirect.set_cookie(cookie, self._token, httponly=True, samesite="lax")
            return redirect
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        if self._is_token(
            bearer if scheme.lower() in ("bearer", "token") else request.cookies.get(cookie, "")
        ):
            return None
        if is_front:
            lead = "This app needs its token." if given is None else "That is not this app's token."
            return HTMLResponse(_SIGN_IN.format(style=_STYLE, lead=lead), 401)
        problem = "The token is missing or out of date. Open the link that the app printed when it started."
        return Json({"error": problem}, 401, {"WWW-Authenticate": "Bearer"})

    def _is_ours(self, name: str) -> bool:
        """A stranger can point a name of theirs at this machine, but never a bare address."""
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return name in self._names
        return True

    def _is_token(self, given: str) -> bool:
        return hmac.compare_digest(given.strip().encode(errors="replace"), self._token.encode())
