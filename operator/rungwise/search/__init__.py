"""Search spaces and the samplers that choose points in them. numpy and scipy load at the first suggestion."""

from rungwise.api.values import Params
from rungwise.search.search import Search
from rungwise.search.space import Space

__all__ = ["Params", "Search", "Space"]
