"""Expert streaming: routed experts stay on disk, and a cache holds the ones that are used most."""

from livepath.experts.budget import should_stream
from livepath.experts.files import WeightFile
from livepath.experts.layer import ExpertStreaming, Route

__all__ = ["ExpertStreaming", "Route", "WeightFile", "should_stream"]
