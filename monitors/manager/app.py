"""The FastAPI application: its routes, its errors, its OpenAPI document and the dashboard's files."""

from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from crushstore import errors
from crushstore.access import AccessDeniedError
from crushstore.admin.calls import UNKNOWN_OSD
from crushstore.errors import CrushstoreError, MethodError, UnavailableError
from crushstore.namespace.model.codes import Code
from monitors.manager import metrics
from monitors.manager.guard import Guard, refusal
from monitors.manager.replies import SCHEMAS
from monitors.manager.routes import ROUTERS
from monitors.manager.state import Manager

STATIC = Path(__file__).with_name("static")

_STATUSES: dict[str, int] = {
    UNKNOWN_OSD: 404,
    Code.ACCESS_DENIED: 403,
    "BadTicket": 403,
    Code.EXISTS: 409,
    Code.USER_EXISTS: 409,
    Code.BUCKET_EXISTS: 409,
    Code.BUCKET_NOT_EMPTY: 409,
    Code.PRECONDITION_FAILED: 412,
    errors.DAMAGED: 500,
    Code.QUOTA_EXCEEDED: 507,
    errors.FULL: 507,
}


async def _explain(_: Request, error: Exception) -> Response:
    match error:
        case MethodError(code=code):
            return refusal(_STATUSES.get(code, 404 if code.startswith("NoSuch") else 400), code, str(error))
        case AccessDeniedError():
            return refusal(403, Code.ACCESS_DENIED, str(error))
        case UnavailableError():
            return refusal(503, "Unavailable", str(error))
        case RequestValidationError():
            causes = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            return refusal(400, "BadRequest", "; ".join(causes))
        case HTTPException():
            return refusal(error.status_code, "BadRequest", error.detail)
    return refusal(400, "Refused", str(error))


async def _page() -> Response:
    return FileResponse(STATIC / "index.html")


def create_app(manager: Manager) -> Guard:
    # FastAPI's own pages for the document load scripts from the internet. The dashboard has one that does not.
    app = FastAPI(
        title="crushstore admin API",
        version="1",
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.manager = manager
    for router in (*ROUTERS, metrics.router):
        app.include_router(router)
    app.add_api_route("/", _page, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=STATIC))
    for kind in (CrushstoreError, RequestValidationError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, _explain)
    document = app.openapi()
    document["components"]["schemas"] |= SCHEMAS
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"token": []}]
    return Guard(app, manager)
