import pytest

from kernlet import ConfigurationError
from kernlet.cli.apps import load_kernel
from tests.support.files import write

APP = """
from kernlet import Kernel

kernel, number = Kernel(plugins=[len]), 3

def make():
    return kernel

async def build():
    return kernel
"""


def test_a_kernel_or_its_factory_is_found(tmp_path):
    app = write(tmp_path, {"some_app.py": APP}) / "some_app.py"
    for end in ("", ":kernel", ":make", ":build"):
        assert list(load_kernel(f"{app}{end}").plugins.functions) == ["functions.len"]
    with pytest.raises(ConfigurationError, match="must be a Kernel"):
        load_kernel(f"{app}:number")
