"""Readable, invented names for categories, brands and ads."""

import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from freshrank.producers.simulator.chance import Floats, Ints

# Each department: its lean towards gender code 2, its lean towards older users, and its goods.
DEPARTMENTS = (
    (1.0, -0.2, "dresses skirts blouses cardigans leggings coats scarves jumpsuits"),
    (0.0, -0.3, "sneakers boots sandals loafers slippers clogs insoles moccasins"),
    (-0.5, -0.5, "headphones phones chargers speakers tablets cameras keyboards monitors"),
    (0.3, 0.6, "pans kettles knives teapots bowls blenders mugs lunchboxes"),
    (1.0, -0.5, "lipsticks perfumes serums shampoos moisturisers soaps combs mascaras"),
    (-1.0, 0.0, "shirts jackets jeans suits ties belts hoodies chinos"),
    (0.0, 0.5, "sofas desks lamps shelves chairs rugs wardrobes mirrors"),
    (0.2, -0.2, "teas coffees biscuits noodles nuts chocolates sauces juices"),
    (0.6, 0.0, "handbags backpacks wallets suitcases totes satchels purses duffels"),
    (-0.6, -0.2, "bicycles tents rackets dumbbells skates kayaks helmets treadmills"),
    (0.5, 0.2, "strollers cribs puzzles dolls bibs kites rattles scooters"),
    (-1.0, 0.6, "drills wrenches ladders tyres toolboxes saws torches padlocks"),
    (0.6, 0.1, "necklaces watches earrings bracelets rings sunglasses brooches hairpins"),
    (0.0, -0.8, "novels notebooks pens comics paints guitars calendars stickers"),
    (0.3, 0.4, "quilts pillows towels curtains blankets mattresses cushions sheets"),
    (-0.1, 0.8, "planters seeds hoses aquariums birdhouses hammocks shears bulbs"),
)
_KINDS = (
    "Classic Everyday Premium Budget Vintage Modern Compact Handmade Travel Seasonal Deluxe "
    "Minimalist Designer Imported Essential Festive"
)
_LINES = (
    "Alder Amber Arctic Aspen Atlas Aurora Birch Breeze Canyon Cedar Cinder Clover Coast Cobalt "
    "Comet Coral Cove Dawn Delta Drift Dune Echo Ember Fern Fjord Flint Frost Garnet Glade Grove "
    "Harbour Hazel Heath Horizon Indigo Iris Ivory Jade Juniper Lagoon Lark Linden Lotus Maple "
    "Marble Meadow Mesa Mist Moss Nova Oasis Olive Onyx Opal Orbit Pebble Pine Prairie Quartz "
    "Reef Ridge River Saffron Sage Sierra Slate Solstice Sparrow Summit Tide Tundra Vale Willow"
)
_BRAND_PARTS = (
    "Bral Cev Dorv Elv Fenn Galv Hesk Ilm Jorv Kelb Lurn Morv Nesk Olv Pruv Quen Rilv Sarn Tolv "
    "Ulm Vesk Wend Yarv Zelm",
    "a e i o u",
    "brin dle fen lith mund nook quist rick stow thorn vane wick",
    "Works Studio Goods Supply House Makers Trading Workshop",
)


def category_names(department: Ints, popularity: Floats) -> list[str]:
    """The most popular categories of a department get its plainest names."""
    supplies = [
        _endless(
            [
                f"{kind} {good}".strip().capitalize()
                for kind in ("", *_KINDS.split())
                for good in goods.split()
            ]
        )
        for _, _, goods in DEPARTMENTS
    ]
    names = {at: next(supplies[department[at]]) for at in np.argsort(-popularity).tolist()}
    return [names[at] for at in range(len(department))]


def brand_names(count: int, rng: np.random.Generator) -> list[str]:
    parts = itertools.product(*(part.split() for part in _BRAND_PARTS))
    names = [f"{start}{vowel}{end} {trade}" for start, vowel, end, trade in parts]
    rng.shuffle(names)
    return list(itertools.islice(_endless(names), count))


def ad_names(category: Ints, categories: list[str], rng: np.random.Generator) -> pa.Array:
    """A product line and the ad's category, as in "Juniper kettles". Two ads may share one."""
    lines = pa.array(_LINES.split())
    goods = pc.utf8_lower(pa.array(categories)).take(category)
    return pc.binary_join_element_wise(
        lines.take(rng.integers(len(lines), size=len(goods))), goods, " "
    )


def _endless(names: list[str]) -> Iterator[str]:
    yield from names
    for series in itertools.count(2):
        yield from (f"{name} {series}" for name in names)
