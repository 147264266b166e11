"""What travels on the topics: plain UTF-8 JSON, each message with its format version in `v`."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

MAX_ID_LENGTH = 256
MAX_ITEMS = 500
MAX_LISTED = 1000
MAX_SESSION_EVENTS = 50
MAX_LINE_BYTES = 65_536

Id = int | Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)]
Version = Literal[1]
Time = Annotated[float, Meta(description="Unix seconds or milliseconds. Default: when sent.")]


class Event(Struct, gc=False):
    """One thing a user did. A record holds one event, or many with one on each line."""

    user: Id
    behavior: Annotated[str, Meta(description="A name from the interest.weights setting.")]
    time: Time | None = None
    category: Id | None = None
    brand: Id | None = None
    ad: Annotated[Id, Meta(description="Fills in a missing category or brand.")] | None = None
    id: Annotated[Id, Meta(description="Makes a retried event count once.")] | None = None
    v: Version = 1


class Feedback(Struct, gc=False):
    """What became of one recommended ad. A record holds one, or many with one on each line."""

    request: Annotated[Id, Meta(description="The id of the request that the ad answered.")]
    user: Id
    ad: Id
    kind: Literal["impression", "click", "dismiss"]
    time: Time | None = None
    slot: Id | None = None
    v: Version = 1


Ids = Annotated[list[Id], Meta(max_length=MAX_LISTED)]
Price = Annotated[float, Meta(ge=0)]
Limit = Annotated[int, Meta(ge=1, le=MAX_ITEMS)]


class Choice(Struct, gc=False, forbid_unknown_fields=True, omit_defaults=True):
    """Categories, brands and ads to include or to exclude."""

    categories: Ids | None = None
    brands: Ids | None = None
    ads: Ids | None = None


class SessionEvent(Struct, gc=False, forbid_unknown_fields=True, omit_defaults=True):
    """An event of the asking user that the stream may not have applied yet."""

    behavior: str
    time: Time | None = None
    category: Id | None = None
    brand: Id | None = None
    ad: Id | None = None
    id: Annotated[Id, Meta(description="The id that the event was sent with.")] | None = None


class Request(Struct, gc=False, forbid_unknown_fields=True):
    """Asks for a user's best ads."""

    id: Annotated[Id, Meta(description="Comes back in the response.")]
    user: Annotated[Id | None, Meta(description="Null for an anonymous visitor.")]
    slot: Annotated[Id, Meta(description="Where the ads will be shown.")] | None = None
    n: Annotated[int, Meta(ge=1, le=MAX_ITEMS)] = 10
    time: (
        Annotated[float, Meta(ge=0, lt=2**32, description="Rank as of these Unix seconds.")] | None
    ) = None
    include: Annotated[Choice, Meta(description="An ad must be in each given list.")] | None = None
    exclude: Annotated[Choice, Meta(description="An ad must be in none of these.")] | None = None
    min_price: Price | None = None
    max_price: Price | None = None
    candidates: (
        Annotated[list[Id], Meta(max_length=MAX_ITEMS, description="Rank these, with no recall.")]
        | None
    ) = None
    events: Annotated[list[SessionEvent], Meta(max_length=MAX_SESSION_EVENTS)] | None = None
    max_per_category: Limit | None = None
    max_per_brand: Limit | None = None
    explain: bool = False
    v: Version = 1


class Contribution(Struct, gc=False):
    """What one feature adds to an ad's logit."""

    feature: str
    value: float


class Reasons(Struct, gc=False):
    """Why an ad was recommended."""

    source: Annotated[str, Meta(description="The recall source that found it.")]
    contributions: Annotated[
        list[Contribution], Meta(description="Largest first. With `other`, they sum to the logit.")
    ]


class Item(Struct, gc=False, omit_defaults=True):
    """One recommended ad."""

    ad: Id
    ctr: float
    propensity: Annotated[
        float | None, Meta(description="If exploration put the ad here: the chance of that.")
    ] = None
    why: Reasons | None = None


class Response(Struct, gc=False, kw_only=True, omit_defaults=True):
    """The answer to one request: ranked, a marked fallback, or an error."""

    v: Version
    id: Annotated[Id | None, Meta(description="Null if the request's id was unreadable.")]
    user: Id | None
    items: Annotated[list[Item], Meta(description="Best first.")]
    model: str | None = None
    score: (
        Annotated[
            Literal["click-rate", "interest"],
            Meta(description="What `ctr` holds. An interest score is not a learned click rate."),
        ]
        | None
    ) = None
    fallback: Annotated[
        Literal["unknown-user", "exported", "state-unavailable"] | None,
        Meta(description="Why the list was made without the user's interest."),
    ] = None
    arm: Annotated[str | None, Meta(description="The user's arm in the running experiment.")] = None
    error: str | None = None


class DeadLetter(Struct, kw_only=True):
    """A line that the stream could not use, with its origin and the reason."""

    v: Version = 1
    topic: str
    topic_id: str
    partition: int
    offset: int
    line: Annotated[int, Meta(description="Within the record, from 1.")]
    reason: str
    value: Annotated[bytes, Meta(description="The line, in base64.")]
    truncated: Annotated[bool, Meta(description="Only the start of the line is kept.")] = False


class Resent(Struct, frozen=True, order=True):
    """Names a dead line that was sent again. From then on only its copy can count."""

    topic_id: str
    partition: int
    offset: int
    line: int
    v: Version = 1


class Erasure(Struct, kw_only=True):
    """Forgets what a user did before the given offsets."""

    v: Version = 1
    user_key: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
    before: Annotated[dict[str, int], Meta(description="Offsets by `topic:topic id:partition`.")]
