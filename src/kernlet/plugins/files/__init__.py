"""Text files in one folder."""

from kernlet.plugins.files.plugin import FilesPlugin, confine

__all__ = ["FilesPlugin", "confine"]
