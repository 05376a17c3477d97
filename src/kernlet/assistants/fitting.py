"""Keeps a request within a model's context, whose size is seldom known."""

from msgspec.structs import replace

from kernlet import ChatHistory, ContextLengthError
from kernlet.filters import ModelRequest, Next
from kernlet.reducers import TokenReducer
from kernlet.tokens import estimate_request


async def halve_until_it_fits(context: ModelRequest, next: Next) -> None:
    """While the model says that a request is too long, drop the older half of its turns."""
    while True:
        request = context.request
        try:
            return await next(context)
        except ContextLengthError:
            size = estimate_request(request.messages, (), context.kernel.token_estimator)
            whole = ChatHistory(messages=request.messages)
            shorter = await TokenReducer(size // 2).reduce(whole, context.kernel)
            if len(shorter) == len(whole):
                raise
            context.request = replace(request, messages=shorter.messages)
