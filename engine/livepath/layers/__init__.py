from livepath.layers.attention import Attention
from livepath.layers.loader import Loader
from livepath.layers.mlp import GatedMlp, MixtureOfExperts
from livepath.layers.norm import RmsNorm
from livepath.layers.rotary import RopeParameters, Rotary

__all__ = ["Attention", "GatedMlp", "Loader", "MixtureOfExperts", "RmsNorm", "RopeParameters", "Rotary"]
