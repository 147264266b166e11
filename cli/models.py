"""`models`: list, inspect and switch model versions."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from freshrank.cli.common import Context, command
from freshrank.schemas.errors import UserError

if TYPE_CHECKING:
    from freshrank.stores.models import ModelStore

app = typer.Typer()
models = typer.Typer(help="List, inspect and switch model versions.", no_args_is_help=True)
app.add_typer(models, name="models")

_METRICS = ("log_loss", "auc", "recall")
_LINE = "{:<13}{:<10}{:<18}{:<18}{:>9}{:>9}{:>9}"


def _store(context: Context) -> "ModelStore":
    from freshrank.stores.models import ModelStore

    return ModelStore(context.settings)


@models.command("list")
@command
def list_(context: Context) -> None:
    """Every version, oldest first, with its validation results."""
    from freshrank.stores.versions import RefusedVersion, Versions

    store = Versions(context.settings)
    roles = dict(zip(store.history(), ("live", "previous"), strict=False))
    versions = store.versions()
    if not context.json:
        heading = _LINE.format("version", "", "created (UTC)", "data", "log loss", "AUC", "recall")
        print(heading if versions else "No versions yet. `freshrank train DIR` builds one.")
    for version in versions:
        role = roles.get(version, "")
        record: dict[str, Any] = {"version": version, "live": role == "live"}
        try:
            manifest = store.manifest(version)
        except RefusedVersion as refusal:
            context.emit(record | {"error": str(refusal)}, f"{version:<13}{role:<10}{refusal}")
            continue
        results = manifest.report.get("validation") or {}
        figures = ["-" if results.get(m) is None else f"{results[m]:.4f}" for m in _METRICS]
        created, data = manifest.created, manifest.fingerprint
        context.emit(
            record | {"created": created, "fingerprint": data, "validation": results},
            _LINE.format(version, role, f"{created:%Y-%m-%d %H:%M}", data, *figures),
        )


@models.command()
@command
def show(
    context: Context,
    version: Annotated[str | None, typer.Argument(help="By default, the live one.")] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save its training report as a web page.")
    ] = None,
) -> None:
    """A version's settings, data fingerprint and training report."""
    from freshrank.stores.files import storage_errors
    from freshrank.stores.versions import Versions

    store = Versions(context.settings)
    version = version or store.live_version()
    if not version:
        raise UserError("No model is live. Run `freshrank train DIR` first.")
    manifest = store.manifest(version)
    if not html:
        context.emit(manifest, msgspec.yaml.encode(manifest).decode().rstrip())
        return
    from freshrank.offline.evaluation import training_page

    with storage_errors(str(html)):
        html.write_text(training_page(manifest.report, version), "utf-8")
    context.emit({"version": version, "report": str(html)}, f"Wrote {html}.")


@models.command()
@command
def promote(context: Context, version: str) -> None:
    """Check a version and make it live. Running jobs switch to it by themselves."""
    _store(context).promote(version)
    context.emit({"version": version, "live": True}, f"{version} is live.")


@models.command()
@command
def rollback(context: Context) -> None:
    """Go back to the version that was live before this one."""
    version = _store(context).roll_back()
    context.emit({"version": version, "live": True}, f"{version} is live again.")


@models.command()
@command
def prune(
    context: Context,
    keep: Annotated[int, typer.Option(min=0, metavar="N", help="How many of the newest stay.")] = 5,
) -> None:
    """Delete old versions, but never the live one, the one before it or an experiment's."""
    deleted = _store(context).prune(keep)
    context.emit({"deleted": deleted}, f"Deleted {', '.join(deleted) or 'nothing'}.")
