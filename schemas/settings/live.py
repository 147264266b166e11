"""How interest is kept, streamed and served."""

from typing import Annotated, Literal

from msgspec import Meta, field

from freshrank.schemas.settings.section import Section

MAX_BEHAVIORS = 6
Positive = Annotated[float, Meta(gt=0)]
Host = Annotated[str, Meta(min_length=1)]
Port = Annotated[int, Meta(ge=0, le=65535)]


class InterestSettings(Section, frozen=True):
    rule: Literal["decayed", "reference"] = "decayed"
    weights: Annotated[
        dict[str, Annotated[float, Meta(gt=0, le=1000)]],
        Meta(min_length=1, max_length=MAX_BEHAVIORS),
    ] = field(default_factory=lambda: {"pv": 0.2, "fav": 0.4, "cart": 0.6, "buy": 1.0})
    aliases: dict[str, str] = field(default_factory=lambda: {"ipv": "pv"})
    fast_half_life_hours: Positive = 24.0
    slow_half_life_hours: Positive = 168.0

    def behavior_codes(self) -> dict[str, int]:
        """Each lower-case behaviour name or alias, and its position in `weights`."""
        codes = {name.lower(): code for code, name in enumerate(self.weights)}
        aliases = {
            a.lower(): codes[b.lower()] for a, b in self.aliases.items() if b.lower() in codes
        }
        return aliases | codes


class FeedbackSettings(Section, frozen=True):
    attribution_minutes: Positive = 30.0


class StreamSettings(Section, frozen=True):
    idle_days: Annotated[float, Meta(gt=0, le=36_500)] = 30.0
    checkpoint_dir: str = ""  # a path or URI; empty: under the home
    metrics_host: Host = "127.0.0.1"
    metrics_port: Port = 0  # 0: a free one
