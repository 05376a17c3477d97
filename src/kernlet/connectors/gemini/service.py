"""How the Gemini API is reached, by chat and embeddings alike."""

from urllib.parse import quote

from kernlet.connectors.base import HttpService, Vendor

GEMINI = Vendor(
    "gemini",
    "https://generativelanguage.googleapis.com/v1beta",
    ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    "GOOGLE_GEMINI_BASE_URL",
    version="v1beta",
)


class GoogleService(HttpService):
    vendor = GEMINI

    def _headers(self, key: str | None) -> dict[str, str]:
        return {"x-goog-api-key": key} if key else {}

    @property
    def _resource(self) -> str:
        """The model as the API names it, escaped for a path."""
        kind, _, name = self.model_id.partition("/")
        if kind not in ("models", "tunedModels") or not name:
            kind, name = "models", self.model_id
        return f"{kind}/{quote(name, safe='')}"
