"""Searches the whole catalog for a request whose recall set cannot fill its list."""

from freshrank.core.arrays import Floats, Ints, Records, as_int, as_single, set_bit
from freshrank.core.candidates import FILLER, POPULAR_DEPTH, POPULAR_SCORE, Candidates, list_of, put
from freshrank.core.catalog import Catalog
from freshrank.core.filters import Sieve, admits, has_room, hold, row_has_room, row_passes
from freshrank.core.jit import inner_kernel
from freshrank.core.state import BRAND, CATEGORY
from freshrank.core.wishes import INCLUDED, NOT_GIVEN, Wishes, listed


@inner_kernel
def included_axis(wish: Records, rows: Ints, catalog: Catalog) -> int:
    """The axis whose included lists hold the fewest ads, or NOT_GIVEN."""
    narrowest, least = as_int(NOT_GIVEN), 2**62
    for axis in range(BRAND + 1):
        size = 0
        for row in rows[listed(wish, INCLUDED + axis)]:
            size += catalog.axes[axis].starts[row + 1] - catalog.axes[axis].starts[row]
        if wish["sizes"][INCLUDED + axis] != NOT_GIVEN and size < least:
            narrowest, least = axis, size
    return narrowest


@inner_kernel
def _priced(prices: Floats, start: int, wish: Records, block: Ints) -> int:
    """Fills `block` with those of the next ads that may be in the price range, and counts them."""
    own, count = prices[start : start + len(block)], 0
    least, most = as_single(wish["prices"][0]), as_single(wish["prices"][1])
    # Counting is vectorised, and most blocks have none.
    for i in range(len(own)):
        count += (own[i] >= least) & (own[i] <= most)
    at = 0
    for i in range(len(own) if count else 0):
        block[at] = start + i
        at += (own[i] >= least) & (own[i] <= most)
    return count


@inner_kernel
def sweep(
    wish: Records,
    wishes: Wishes,
    fitting: bool,
    catalog: Catalog,
    sieve: Sieve,
    found: Candidates,
    count: int,
    limit: int,
) -> int:
    """Adds ads until there are `limit` candidates, or the whole catalog has no more.

    With `fitting`, only those that fit the limits beside the held ads and one another.
    """
    first, narrowest = count, included_axis(wish, wishes.rows, catalog)
    axis = as_int(CATEGORY) if narrowest == NOT_GIVEN else narrowest
    included, block = wishes.rows[listed(wish, INCLUDED + axis)], found.block
    lists = len(catalog.axes[axis].starts) - 1 if narrowest == NOT_GIVEN else len(included)
    by_price = narrowest == NOT_GIVEN and wish["price_levels"][1] > 0
    steps = len(wishes.prices) // len(block) + 1 if by_price else 2 * lists
    share, score = max((limit - count) // max(lists, 1), 1), POPULAR_SCORE / 4
    # First the popular ads that limits kept out of recall. Then either the prices, block by
    # block, or the head of each list and then the rest of each.
    for step in range(-1 if fitting else 0, steps):
        row, ads = as_int(NOT_GIVEN), catalog.popular[:POPULAR_DEPTH]
        if step >= 0 and by_price:
            ads = block[: _priced(wishes.prices, step * len(block), wish, block)]
        elif step >= 0:
            row = step % lists if narrowest == NOT_GIVEN else as_int(included[step % lists])
            whole = catalog.axes[axis].ads[list_of(catalog.axes[axis], row)]
            ads = whole[:share] if step < lists else whole[share:]
            if not row_passes(sieve, axis, row) or (fitting and not row_has_room(sieve, axis, row)):
                continue
        for place in range(len(ads)):
            ad = as_int(ads[place])
            if admits(sieve, catalog, ad) and (not fitting or has_room(sieve, catalog, ad)):
                set_bit(sieve.barred, ad)
                count = put(found, count, ad, as_int(FILLER), score)
                score *= 0.99
                hold(sieve, catalog, ad, as_int(fitting))
                if count == limit or (fitting and row >= 0 and not row_has_room(sieve, axis, row)):
                    break
        if count == limit:
            break
    for place in range(first, count if fitting else first):
        hold(sieve, catalog, as_int(found.ads[place]), as_int(-1))
    return count
