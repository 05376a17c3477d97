from tests.support.postgres import postgres, postgres_server, store  # noqa: F401
