"""A REST API as a plugin, from its OpenAPI document or its manifest."""

from kernlet.plugins.openapi.auth import ApiKey, Basic, Bearer
from kernlet.plugins.openapi.plugin import openapi_plugin

__all__ = ["ApiKey", "Basic", "Bearer", "openapi_plugin"]
