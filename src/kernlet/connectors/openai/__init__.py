"""OpenAI's APIs: at OpenAI, at Azure, and at the many servers that copy them."""
