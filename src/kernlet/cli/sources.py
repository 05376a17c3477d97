"""What `--plugin` can name."""

from pathlib import Path

from kernlet import ConfigurationError, KernelPlugin, plugins
from kernlet.errors import suggest
from kernlet.functions.modules import plugin_from_file

BUILT_IN = {
    "time": "TimePlugin",
    "text": "TextPlugin",
    "math": "MathPlugin",
    "lunar": "LunarPlugin",
}


def load_plugin(source: str) -> KernelPlugin:
    if source in BUILT_IN:
        return KernelPlugin.of(getattr(plugins, BUILT_IN[source])(), source)
    path = Path(source)
    if not path.exists():
        hint = "" if path.suffix else suggest(source, BUILT_IN)
        raise ConfigurationError(f"'{source}' is neither a file nor a built-in plugin.{hint}")
    if path.suffix.lower() == ".py":
        return plugin_from_file(path)
    from kernlet.prompts.folders import plugin_from_path

    return plugin_from_path(path, python=False)
