"""The `anthropic` package, with a loop written by hand and its plainest stream."""

import functools

from anthropic import AsyncAnthropic

from benchmarks.connector_drivers.work import QUESTION, declarations, weather

ASKED = {"role": "user", "content": QUESTION}


class Messages:
    def __init__(self, origin, model):
        client = AsyncAnthropic(base_url=origin, api_key="x")
        self._create = functools.partial(client.messages.create, model=model, max_tokens=4096)
        self._tools = declarations("input_schema")

    async def tools(self):
        messages = [ASKED]
        while True:
            reply = await self._create(messages=messages, tools=self._tools)
            results = [
                {"type": "tool_result", "tool_use_id": b.id, "content": await weather(**b.input)}
                for b in reply.content
                if b.type == "tool_use"
            ]
            if not results:
                return reply.content[0].text
            messages.append({"role": "assistant", "content": reply.content})
            messages.append({"role": "user", "content": results})

    async def stream(self):
        events = await self._create(messages=[ASKED], stream=True)
        return "".join([e.delta.text async for e in events if e.type == "content_block_delta"])
