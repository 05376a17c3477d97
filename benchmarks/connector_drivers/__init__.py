"""Each client does the same work: `tools` and `stream` return the final text."""
