"""HTTP for connectors and plugins alike: the pool, headers, event streams, retries and errors."""
