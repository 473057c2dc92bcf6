"""The HTTP APIs, or dialects: OpenAI's chat, completions and responses, and Anthropic's messages."""
