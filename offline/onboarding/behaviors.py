"""Which of our four behaviours each of a log's own names stands for."""

import re
from collections import Counter
from dataclasses import dataclass, field

from freshrank.schemas.settings.live import InterestSettings

OTHER, _OTHER_WEIGHT = "other", 0.01
_LOOK, _OWN_PAGE = r"\b(view|open)", r"(cart|basket|bag\b|\border|checkout|wish)"
# The first that fits wins, so `remove_from_cart` is no cart, and `view_cart` is no view.
_MEANINGS = {
    OTHER: r"remov|delet|cancel|refund|return|abandon|fail|dislike|\breview|impression"
    r"|\bun(fav|like|save|wish|follow)|\b(ship(ped|ment)|deliver)|order updat|checkout step"
    rf"|{_LOOK} {_OWN_PAGE}|{_OWN_PAGE}\w*( page| history)? {_LOOK}",
    "cart": r"cart|basket|bag\b|trolley|\batc\b|(begin|start|initiate) ?checkout|checkout start"
    r"|^(product|item) added$",
    "buy": r"buy|bought|purchas|\b(pre|re|place)?order|transaction|checkout|\bpaid|\bsales?$"
    r"|\bsold|conversion",
    "fav": r"fav|wish|like|\bsave|bookmark|collect\b|follow|heart|watchlist",
    "pv": r"\bi?pv\b|view|click|visit|brows|detail|\bopen|\btap|\bseen?\b|\blook|select",
}


@dataclass
class Behaviors:
    weights: dict[str, float] = field(default_factory=lambda: InterestSettings().weights)
    aliases: dict[str, str] = field(default_factory=dict)
    seen: Counter[str] = field(default_factory=Counter)
    doubts: list[str] = field(default_factory=list)


def meaning(name: str) -> str | None:
    words = re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)).lower()
    return next((ours for ours, signs in _MEANINGS.items() if re.search(signs, words)), None)


def map_behaviors(spelt: Counter[str]) -> Behaviors:
    """Gives every name a meaning, so that no row is rejected for it."""
    found, meanings = Behaviors(), dict[str, str | None]()
    for name, count in spelt.most_common():
        found.seen[name.lower()] += count
        meanings.setdefault(name.lower(), meaning(name))
    if meanings and not any(meanings.values()):
        commonest, rarest = next(iter(meanings)), next(reversed(meanings))
        meanings = {**dict.fromkeys(meanings, "cart"), rarest: "buy", commonest: "pv"}
        found.doubts.append(
            "The behaviours' names do not say what they are, so the commonest is taken for a view, "
            "the rarest for a purchase, and the rest for a cart. Correct [interest.aliases]."
        )
    elif meanings and "pv" not in meanings.values() and not meanings[top := next(iter(meanings))]:
        meanings[top] = "pv"
        found.doubts.append(f"The commonest behaviour, `{top}`, is taken for a view.")
    found.aliases = {
        name: it or OTHER for name, it in meanings.items() if name not in found.weights
    }
    if others := [name for name, ours in found.aliases.items() if ours == OTHER]:
        found.weights[OTHER] = _OTHER_WEIGHT
        found.doubts.append(
            f"These behaviours count for almost nothing, as `{OTHER}`: {', '.join(others[:20])}. "
            "Change [interest.aliases] for any that shows interest."
        )
    return found
