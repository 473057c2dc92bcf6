"""Expert streaming: routed experts stay on disk, and a cache holds the ones that are used most."""

from livepath.experts.budget import should_stream
from livepath.experts.layer import ExpertStreaming, Route

__all__ = ["ExpertStreaming", "Route", "should_stream"]
