"""Answers AdmissionReviews."""

import base64
import logging
import ssl
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import msgspec
from aiohttp import web

from agent.core.errors import InputError, RootportError
from agent.core.meta import Json, Model
from agent.kube.services import Hook, Review

log = logging.getLogger(__name__)
_MAX_BYTES = 7 << 20  # An object and its old form, each at the API server's own limit.


class _Envelope(Model, frozen=True, kw_only=True):
    request: Review


@asynccontextmanager
async def listen(port: int, context: ssl.SSLContext, hooks: Sequence[Hook]) -> AsyncIterator[None]:
    app = web.Application(client_max_size=_MAX_BYTES)
    app.add_routes([web.post(f"/{hook.name}", partial(_handle, hook)) for hook in hooks])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=2)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, port=port, ssl_context=context).start()
        except OSError as error:
            raise RootportError(
                f"cannot listen on port {port}: {error.strerror}; choose another --admission-port"
            ) from error
        log.info("serving admission on port %d", port)
        yield
    finally:
        await runner.cleanup()


async def _handle(hook: Hook, request: web.Request) -> web.Response:
    try:
        review = msgspec.json.decode(await request.read(), type=_Envelope).request
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        return web.Response(status=400, text=f"this is not an AdmissionReview: {error}")
    response = {"uid": review.uid, **await _answer(hook, review)}
    body = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    return web.Response(body=msgspec.json.encode(body), content_type="application/json")


async def _answer(hook: Hook, review: Review) -> Json:
    try:
        if review.kind.get("kind") not in [resource.name for resource in hook.resources]:
            raise InputError("unexpected resource type", remedy="let the controller write the webhook configuration")
        changed = await hook.admit(review)
    except RootportError as error:
        return {
            "allowed": False,
            "status": {"code": 403 if isinstance(error, InputError) else 503, "message": str(error)},
        }
    except (AttributeError, KeyError, TypeError) as error:  # The API server sends nothing so malformed.
        return {"allowed": False, "status": {"code": 400, "message": f"the object cannot be decoded: {error!r}"}}
    answer: Json = {"allowed": True, "warnings": review.warnings}
    if changed is not None and (patch := list(json_patch(review.object, changed))):
        answer |= {"patchType": "JSONPatch", "patch": base64.b64encode(msgspec.json.encode(patch)).decode()}
    return answer


def json_patch(old: Any, new: Any, path: str = "") -> Iterator[Json]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in dict.fromkeys([*old, *new]):
            inner = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
            if key not in new:
                yield {"op": "remove", "path": inner}
            elif key not in old:
                yield {"op": "add", "path": inner, "value": new[key]}
            else:
                yield from json_patch(old[key], new[key], inner)
    elif isinstance(old, list) and isinstance(new, list) and len(old) <= len(new):
        for index, item in enumerate(new):
            if index < len(old):
                yield from json_patch(old[index], item, f"{path}/{index}")
            else:
                yield {"op": "add", "path": f"{path}/-", "value": item}
    elif old != new:
        yield {"op": "replace", "path": path, "value": new}
