"""The shop's routes, with every call to freshrank."""

import logging
import re
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Literal

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from freshrank.serving.client import AsyncClient, Choice, ClientError, Event, Feedback

from . import pages
from .products import Product

Handler = Callable[[Request, str], Awaitable[Response]]


class Shop:
    def __init__(self, products: dict[str, Product], freshrank: AsyncClient) -> None:
        self._products, self._freshrank = products, freshrank

    def application(self) -> Starlette:
        @asynccontextmanager
        async def lifespan(_: Starlette) -> AsyncIterator[None]:
            async with self._freshrank:
                yield

        routes = [
            _route("GET", "/", self.home),
            _route("GET", "/product", self.product),
            _route("POST", "/cart", self.cart),
            _route("POST", "/dismiss", self.dismiss),
            Route("/style.css", pages.style),
        ]
        local = Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
        return Starlette(routes=routes, middleware=[local], lifespan=lifespan)

    async def home(self, _: Request, visitor: str) -> Response:
        return pages.home(await self._shelf(visitor, "home"), self._products.values())

    async def product(self, request: Request, visitor: str) -> Response:
        product = self._named(request)
        await self._report(request, visitor, "click")
        return pages.product(product, await self._after(visitor, "viewed", product))

    async def cart(self, request: Request, visitor: str) -> Response:
        product = self._named(request)
        return pages.added(product, await self._after(visitor, "added_to_cart", product))

    async def dismiss(self, request: Request, visitor: str) -> Response:
        await self._report(request, visitor, "dismiss")
        return RedirectResponse("/", 303)

    def _named(self, request: Request) -> Product:
        if product := self._products.get(request.query_params.get("sku", "")):
            return product
        raise HTTPException(404, "There is no such product.")

    async def _after(self, visitor: str, behavior: str, product: Product) -> pages.Shelf | None:
        """Tracks what the visitor did, and recommends with that in mind."""
        with _optional():
            event = await self._freshrank.track(visitor, behavior, ad=product.sku)
            return await self._shelf(visitor, "product", event)
        return None

    async def _shelf(self, visitor: str, slot: str, *latest: Event) -> pages.Shelf | None:
        """`latest` counts in this answer, although the stream may not have applied it yet."""
        on_page = Choice(ads=[event.ad for event in latest if event.ad is not None])
        with _optional():
            answer = await self._freshrank.recommend(
                visitor, n=4, slot=slot, events=latest, exclude=on_page
            )
            shown = [str(item.ad) for item in answer.items if str(item.ad) in self._products]
            if shown:
                await self._freshrank.feedback(answer, "impression", *shown, slot=slot)
                return pages.Shelf(str(answer.id), [self._products[sku] for sku in shown])
        return None

    async def _report(
        self, request: Request, visitor: str, kind: Literal["click", "dismiss"]
    ) -> None:
        """A recommendation's links carry the id of its answer, which the feedback must name."""
        if answer := request.query_params.get("answer"):
            report = Feedback(answer, visitor, self._named(request).sku, kind)
            with _optional():
                await self._freshrank.feedback_many([report])


@contextmanager
def _optional() -> Iterator[None]:
    """The shop stays open while freshrank is away."""
    try:
        yield
    except ClientError as error:
        logging.getLogger(__name__).warning("Going on without freshrank: %s", error)


def _route(method: str, path: str, handler: Handler) -> Route:
    """Knows visitors by a random cookie. A real shop would use its signed-in user's id."""

    async def endpoint(request: Request) -> Response:
        visitor = request.cookies.get("visitor", "")
        if not re.fullmatch("visitor-[0-9a-f]{24}", visitor):
            if method == "POST":  # another site's form comes without the cookie
                raise HTTPException(403, "Open the shop first, with cookies on.")
            visitor = f"visitor-{secrets.token_hex(12)}"
        response = await handler(request, visitor)
        response.set_cookie("visitor", visitor, httponly=True, samesite="lax")
        return response

    return Route(path, endpoint, methods=[method])
