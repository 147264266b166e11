"""A demo has topics, keys and files of its own, so that it never touches the user's."""

import sys
from pathlib import Path

from msgspec.structs import replace

from freshrank.schemas.settings import Settings

ANNOUNCEMENT = "demo"


def sandbox_root(settings: Settings) -> Path:
    return settings.home_path / "demo"


def sandboxed(settings: Settings, name: str) -> Settings:
    folder = sandbox_root(settings) / name
    return replace(
        settings,
        kafka=replace(settings.kafka, topic_prefix=f"{settings.kafka.topic_prefix}-{name}"),
        redis=replace(settings.redis, key_prefix=f"{settings.redis.key_prefix}-{name}"),
        models=replace(settings.models, dir=str(folder / "models")),
        # Archiving would take the cores just when the demo shows how soon an event counts.
        archive=replace(settings.archive, dir=str(folder / "archive"), every_minutes=0),
        data=replace(settings.data, work_dir=str(folder / "work")),
    )


def join_running_demo(settings: Settings) -> Settings:
    """While a demo runs, the other commands of its home work on the demo's data."""
    if not sandbox_root(settings).exists():
        return settings
    from freshrank.deploy.processes import Processes

    for entry in Processes(settings.home_path).running():
        if entry.name == ANNOUNCEMENT:
            print("Using the data of the running demo.", file=sys.stderr)
            return sandboxed(settings, entry.address)
    return settings
