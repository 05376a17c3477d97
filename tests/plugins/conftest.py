import pytest

from kernlet import Kernel
from kernlet.plugins import openapi_plugin
from tests.plugins.servers import Api


def _server():
    server = Api()
    yield server
    server.close()


api = pytest.fixture(_server, name="api")
other = pytest.fixture(_server, name="other")


@pytest.fixture
def send(api):
    """Imports a document with `api` as its server, and invokes its operation `op`."""

    async def run(source, arguments=None, **options):
        plugin = await openapi_plugin(source, **{"base_url": api.origin, **options})
        return (await Kernel().invoke(plugin["op"], arguments)).value

    return run
