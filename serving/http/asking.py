"""The endpoints that rank."""

import time
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

from freshrank.schemas.calls import MAX_REQUESTS, Ask, RecommendQuery, Rerank, new_id
from freshrank.schemas.messages import Request, Response
from freshrank.serving import metrics
from freshrank.serving.http.batches import Batcher
from freshrank.serving.http.endpoints import Endpoint
from freshrank.serving.http.replies import HttpError
from freshrank.serving.isolation import FAILED

_Batch = Annotated[list[Ask], Meta(min_length=1, max_length=MAX_REQUESTS)]


def asking_endpoints(ranking: Batcher[Request, Response]) -> list[Endpoint]:
    async def recommend_many(requests: Sequence[Request]) -> list[Response]:
        started = time.perf_counter()
        responses = await ranking.do(requests)
        metrics.HTTP_SECONDS.observe(time.perf_counter() - started)
        return responses

    async def recommend(request: Request) -> Response:
        [response] = await recommend_many((request,))
        if response.error:
            status = 500 if response.error == FAILED else 422
            raise HttpError(status, response.error, is_counted=True)
        return response

    async def by_query(query: RecommendQuery) -> Response:
        return await recommend(Request(new_id(), query.user, query.slot, query.n))

    refused = {422: "The request fits the schema, but cannot be answered"}
    return [
        Endpoint(
            "GET", "/v1/recommend", by_query, "public", "Get a user's ads", RecommendQuery, Response
        ),
        Endpoint(
            "POST", "/v1/recommend", recommend, "public", "Answer a request", Ask, Response, refused
        ),
        Endpoint(
            "POST",
            "/v1/recommend/batch",
            recommend_many,
            "public",
            "Answer several requests, in their order",
            _Batch,
            list[Response],
        ),
        Endpoint(
            "POST", "/v1/rerank", recommend, "public", "Order given ads", Rerank, Response, refused
        ),
    ]
