"""Whether a new version may replace the live one by itself.

A report's `validation` holds `log_loss` and `auc` if there is a click model, and `recall`. Its
`live_validation` may hold `version` and the same metrics, for the live version on the same rows.
"""

from typing import Any

from freshrank.stores.versions import Manifest

# Each metric's name, its sign (1 if more is better), and the relative loss that is only noise.
_METRICS = {
    "log_loss": ("log loss", -1, 0.001),
    "auc": ("AUC", 1, 0.005),
    "recall": ("recall", 1, 0.01),
}


def judge(new: Manifest, live: Manifest) -> tuple[bool, str]:
    """Whether `new` goes live, and why."""
    if new.predicts_clicks != live.predicts_clicks:
        has = "has a" if new.predicts_clicks else "has no"
        return new.predicts_clicks, f"it {has} click model, unlike {live.version}"
    ours = new.report.get("validation") or {}
    theirs, same_rows = _rival(new, live)
    # Log loss follows the click rate, so it says little between two periods.
    clicks = ("log_loss", "auc") if same_rows else ("auc",)
    for metric in (*clicks, "recall"):
        if ours.get(metric) is not None and theirs.get(metric) is not None:
            name, sign, noise = _METRICS[metric]
            passes = sign * (ours[metric] - theirs[metric]) >= -noise * theirs[metric]
            return passes, (
                f"its validation {name} is {ours[metric]:.5f}, against {theirs[metric]:.5f} for "
                f"{live.version} on {'the same rows' if same_rows else 'its own validation rows'}"
            )
    if any(theirs.get(metric) is not None for metric in _METRICS):
        return False, f"it has no validation result to compare with that of {live.version}"
    return True, f"{live.version} has no validation result to compare with"


def _rival(new: Manifest, live: Manifest) -> tuple[dict[str, Any], bool]:
    """The live version's metrics, and whether they come from the new one's validation rows."""
    stored = live.report.get("validation") or {}
    # On the same data the stored result is the fair one: the live model has since seen those rows.
    start = (new.report.get("validation") or {}).get("start")
    if new.fingerprint == live.fingerprint and start == stored.get("start"):
        return stored, True
    rescored = new.report.get("live_validation") or {}
    return (rescored, True) if rescored.get("version") == live.version else (stored, False)
