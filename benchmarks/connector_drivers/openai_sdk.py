"""The `openai` package, with a loop written by hand and its plainest streams."""

import json

from openai import AsyncAzureOpenAI, AsyncOpenAI

from benchmarks.connector_drivers.work import QUESTION, declarations, weather

ASKED = {"role": "user", "content": QUESTION}


class Chat:
    def __init__(self, origin, model):
        self._create, self._model = self._client(origin).chat.completions.create, model
        self._tools = [{"type": "function", "function": d} for d in declarations("parameters")]

    def _client(self, origin):
        return AsyncOpenAI(base_url=f"{origin}/v1", api_key="x")

    async def tools(self):
        messages = [ASKED]
        while True:
            reply = await self._create(model=self._model, messages=messages, tools=self._tools)
            message = reply.choices[0].message
            if not message.tool_calls:
                return message.content
            messages.append(message)
            for call in message.tool_calls:
                result = await weather(**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})

    async def stream(self):
        chunks = await self._create(model=self._model, messages=[ASKED], stream=True)
        return "".join([c.choices[0].delta.content or "" async for c in chunks if c.choices])


class Azure(Chat):
    def _client(self, origin):
        return AsyncAzureOpenAI(azure_endpoint=origin, api_key="x", api_version="2024-10-21")


class Responses:
    def __init__(self, origin, model):
        self._create = AsyncOpenAI(base_url=f"{origin}/v1", api_key="x").responses.create
        self._model = model
        self._tools = [
            {"type": "function", "strict": False} | d for d in declarations("parameters")
        ]

    async def tools(self):
        items = [ASKED]
        while True:
            reply = await self._create(model=self._model, input=items, tools=self._tools)
            calls = [item for item in reply.output if item.type == "function_call"]
            if not calls:
                return reply.output_text
            items += reply.output
            for call in calls:
                output = await weather(**json.loads(call.arguments))
                items.append(
                    {"type": "function_call_output", "call_id": call.call_id, "output": output}
                )

    async def stream(self):
        events = await self._create(model=self._model, input=[ASKED], stream=True)
        return "".join([e.delta async for e in events if e.type == "response.output_text.delta"])
