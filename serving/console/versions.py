"""Model versions over HTTP: their results and reports, promoting and rolling back."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from freshrank.schemas.settings import Settings
from freshrank.serving.http import Endpoint, HttpError
from freshrank.stores.models import ModelStore, RefusedVersion

Role = Literal["live", "previous"]
_ROLES: tuple[Role, Role] = ("live", "previous")
_REFUSED = {422: "The version is damaged, or does not fit the settings"}


class ModelVersion(Struct):
    """A version and its validation results, or why they cannot be read."""

    version: str
    role: Annotated[Role | None, Meta(description="Rolling back reaches the previous one.")]
    error: str | None = None
    created: datetime | None = None
    fingerprint: Annotated[str | None, Meta(description="Of the training data.")] = None
    simulated: bool = False
    predicts_clicks: bool = False
    auc: float | None = None
    log_loss: float | None = None
    recall: float | None = None


class NamedVersion(Struct, forbid_unknown_fields=True):
    version: Annotated[str, Meta(min_length=1, max_length=40)]


class TrainingReport(Struct):
    page: Annotated[str | None, Meta(description="Self-contained HTML.")]


def version_endpoints(settings: Settings) -> list[Endpoint]:
    store = ModelStore(settings)

    def list_all() -> list[ModelVersion]:
        roles = dict(zip(store.history(), _ROLES, strict=False))
        return [_describe(store, name, roles.get(name)) for name in reversed(store.versions())]

    def known(named: NamedVersion) -> str:
        if named.version not in store.versions():
            raise HttpError(404, "There is no such model version. /v1/models lists them.")
        return named.version

    def report(named: NamedVersion) -> TrainingReport:
        return TrainingReport(store.report_page(known(named)))

    def promote(named: NamedVersion) -> NamedVersion:
        store.promote(known(named))
        return named

    def roll_back(named: NamedVersion) -> NamedVersion:
        """Naming the target keeps a repeated call, or a stale page, from going back twice."""
        if store.history()[1:2] != [named.version]:
            raise HttpError(409, f"{named.version} is not the version before the live one.")
        return NamedVersion(store.roll_back())

    unknown = _REFUSED | {404: "There is no such version"}
    stale = _REFUSED | {409: "That is not the version before the live one"}
    return [
        Endpoint(
            "GET",
            "/v1/models",
            list_all,
            "admin",
            "List model versions, newest first",
            None,
            list[ModelVersion],
        ),
        Endpoint(
            "GET",
            "/v1/models/report",
            report,
            "admin",
            "Read a version's training report",
            NamedVersion,
            TrainingReport,
            unknown,
        ),
        Endpoint(
            "POST",
            "/v1/models/promote",
            promote,
            "admin",
            "Make a version live",
            NamedVersion,
            NamedVersion,
            unknown,
        ),
        Endpoint(
            "POST",
            "/v1/models/rollback",
            roll_back,
            "admin",
            "Go back to the version before the live one",
            NamedVersion,
            NamedVersion,
            stale,
        ),
    ]


def _describe(store: ModelStore, version: str, role: Role | None) -> ModelVersion:
    try:
        manifest = store.manifest(version)
    except RefusedVersion as refusal:
        return ModelVersion(version, role, str(refusal))
    results = manifest.report.get("validation") or {}
    return ModelVersion(
        version,
        role,
        created=manifest.created,
        fingerprint=manifest.fingerprint,
        simulated=bool(manifest.report.get("simulated")),
        predicts_clicks=manifest.predicts_clicks,
        **{name: results.get(name) for name in ("auc", "log_loss", "recall")},
    )
