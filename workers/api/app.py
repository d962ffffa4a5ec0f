"""The application: its operations, and the guard around them."""

from importlib.metadata import version

from fastapi import Depends, FastAPI
from prometheus_client import CollectorRegistry
from starlette.types import ASGIApp

from workers.api import lists, operations, questions, reports, sending
from workers.api.backend import Backend
from workers.api.bodies import SCHEMAS
from workers.api.guard import Guard
from workers.api.metrics import DeploymentMetrics, RequestMeter
from workers.api.pages import page_routes
from workers.api.parameters import check_parameters
from workers.api.problems import answer_problems


def build_app(backend: Backend, key: str | None) -> ASGIApp:
    app = FastAPI(
        title="Segue",
        summary="A streaming music recommender.",
        version=version("segue"),
        docs_url=None,  # FastAPI's viewers load scripts from another host.
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    for part in (lists, sending, questions, reports):
        app.include_router(part.router, prefix="/v1", dependencies=[Depends(check_parameters)])
    app.include_router(operations.router)
    pages = page_routes()
    app.router.routes += pages
    answer_problems(app)

    schema = app.openapi()
    schema["components"] = {
        "schemas": SCHEMAS,
        "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
    }
    schema["security"] = [{"key": []}] if key else []

    app.state.backend, app.state.metrics = backend, CollectorRegistry()
    app.state.metrics.register(DeploymentMetrics(backend))
    public = ["/healthz", "/readyz", "/openapi.json", *(page.path for page in pages)]
    return RequestMeter(Guard(lists.ListShortcut(app, backend), key, public), app.state.metrics)
