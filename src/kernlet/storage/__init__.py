"""What memory and threads are kept in: a SQLite file, or a Postgres database."""

import os
import re

from kernlet.errors import ConfigurationError, import_extra
from kernlet.storage.database import Database, StorageError

__all__ = ["DEFAULT_STORE", "Database", "Location", "StorageError", "open_database"]

DEFAULT_STORE = "kernlet.db"

Location = str | os.PathLike[str]


def open_database(store: Location) -> Database:
    """The database at a file path or a `postgresql://` URL. It connects when it is first used."""
    if not isinstance(store, str | os.PathLike) or not (text := os.fspath(store)).strip():
        raise ConfigurationError(f"A store is a file path or a postgresql:// URL, not {store!r}.")
    url = re.match(r"\s*([a-z][\w+.-]+):/(/?)", text, re.IGNORECASE)
    if url is None:
        from kernlet.storage.sqlite import SqliteDatabase

        return SqliteDatabase(text)
    if url[1].lower() not in ("postgresql", "postgres") or not url[2]:
        # The rest of the URL may hold a password.
        raise ConfigurationError(f"A store is a file path or a postgresql:// URL, not {url[0]}…")
    import_extra("asyncpg", "postgres")
    from kernlet.storage.postgres import PostgresDatabase

    return PostgresDatabase(f"postgresql://{text[url.end() :].strip()}")
