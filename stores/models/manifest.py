"""What goes into a manifest, and whether the running release and settings can use its version."""

from typing import Any

import msgspec

from freshrank.core.features import FIELDS
from freshrank.schemas.settings import Settings
from freshrank.schemas.settings.live import InterestSettings
from freshrank.stores.versions import Manifest, RefusedVersion

# The other sections hold addresses and secrets, and do not shape a model.
_KEPT_SECTIONS = ("interest", "feedback", "train", "recall", "ctr", "ranker")


def plain(value: object) -> Any:
    """The value in JSON's types. NumPy's scalars and arrays are allowed within it."""
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=lambda each: each.tolist()))


def kept_settings(settings: Settings) -> dict[str, Any]:
    return {name: values for name, values in plain(settings).items() if name in _KEPT_SECTIONS}


def check_fit(manifest: Manifest, settings: Settings) -> None:
    """A model's weights mean nothing over features or states that were computed otherwise."""
    if manifest.fields != list(FIELDS):
        raise RefusedVersion(
            f"Model version {manifest.version} was trained on the features of another release. "
            "Run `freshrank train` again."
        )
    trained = _shape(msgspec.convert(manifest.settings["interest"], InterestSettings))
    for name, running in _shape(settings.interest).items():
        if trained[name] != running:
            raise RefusedVersion(
                f"Model version {manifest.version} was trained with interest.{name} = "
                f"{trained[name]}, but the setting is {running} here. Restore the setting, or "
                "run `freshrank train` with it and promote that version."
            )


def _shape(interest: InterestSettings) -> dict[str, object]:
    # The order of the weights counts, since it numbers the behaviours.
    weights = ", ".join(f"{name.lower()} = {float(w)}" for name, w in interest.weights.items())
    return {
        "weights": f"{{{weights}}}",
        "fast_half_life_hours": interest.fast_half_life_hours,
        "slow_half_life_hours": interest.slow_half_life_hours,
    }
