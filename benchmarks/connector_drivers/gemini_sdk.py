"""The `google-genai` package, with a loop written by hand."""

from google.genai import Client, types

from benchmarks.connector_drivers.work import QUESTION, declarations, weather


class Gemini:
    def __init__(self, origin, model):
        self._client = Client(vertexai=False, api_key="x", http_options={"base_url": origin})
        self._models, self._model = self._client.aio.models, model
        by_hand = {"automatic_function_calling": {"disable": True}}
        tools = [{"function_declarations": declarations("parameters_json_schema")}]
        self._plain = types.GenerateContentConfig(**by_hand)
        self._with_tools = types.GenerateContentConfig(tools=tools, **by_hand)

    async def tools(self):
        contents = [types.UserContent(QUESTION)]
        while True:
            reply = await self._models.generate_content(
                model=self._model, contents=contents, config=self._with_tools
            )
            if not reply.function_calls:
                return reply.text
            results = [
                types.Part.from_function_response(
                    name=call.name, response={"output": await weather(**call.args)}
                )
                for call in reply.function_calls
            ]
            contents += [reply.candidates[0].content, types.UserContent(results)]

    async def stream(self):
        chunks = await self._models.generate_content_stream(
            model=self._model, contents=QUESTION, config=self._plain
        )
        return "".join([chunk.text or "" async for chunk in chunks])
