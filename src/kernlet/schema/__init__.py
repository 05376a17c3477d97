"""JSON Schema: walking it, following references, fitting values to it, and providers' dialects."""
