from livepath.layers.attention import Attention, AttentionSpec
from livepath.layers.delta_net import GatedDeltaNet
from livepath.layers.latent_attention import LatentAttention, LatentSpec
from livepath.layers.loader import Loader
from livepath.layers.mixer import Context, Mixer, Place
from livepath.layers.mlp import GatedMlp, MixtureOfExperts, Mlp, MlpSum, SelfGatedMlp
from livepath.layers.norm import LayerNorm, RmsNorm
from livepath.layers.rotary import RopeParameters, Rotary
from livepath.layers.shard import Collectives, Shard, divides_heads, plainly, share_heads
from livepath.layers.whole_attention import WholeAttention

__all__ = [
    "Attention",
    "AttentionSpec",
    "Collectives",
    "Context",
    "GatedDeltaNet",
    "GatedMlp",
    "LatentAttention",
    "LatentSpec",
    "LayerNorm",
    "Loader",
    "Mixer",
    "MixtureOfExperts",
    "Mlp",
    "MlpSum",
    "Place",
    "RmsNorm",
    "RopeParameters",
    "Rotary",
    "SelfGatedMlp",
    "Shard",
    "WholeAttention",
    "divides_heads",
    "plainly",
    "share_heads",
]
