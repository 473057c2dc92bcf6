from livepath.experts.budget import should_stream
from livepath.experts.layer import Route, Streaming

__all__ = ["Route", "Streaming", "should_stream"]
