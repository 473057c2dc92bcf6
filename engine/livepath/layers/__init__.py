from livepath.layers.attention import Attention, AttentionSpec, QueryGain
from livepath.layers.delta_net import GatedDeltaNet
from livepath.layers.disk_embedding import DiskEmbedding
from livepath.layers.encoder_attention import EncoderAttention, PackedAttention
from livepath.layers.latent_attention import LatentAttention, LatentSpec
from livepath.layers.loader import Loader, MoeSpec
from livepath.layers.mixer import ForwardContext, LayerInfo, TokenMixer
from livepath.layers.mlp import GatedMlp, GatedSharedExpert, MixtureOfExperts, Mlp, MlpSum
from livepath.layers.norm import LayerNorm, RmsNorm
from livepath.layers.rotary import RopeParameters, RotaryEmbedding
from livepath.layers.short_convolution import ShortConvolution
from livepath.layers.tensor_parallel import (
    Collectives,
    TensorParallel,
    array_view,
    divides_heads,
    partition_heads,
)

__all__ = [
    "Attention",
    "AttentionSpec",
    "Collectives",
    "DiskEmbedding",
    "EncoderAttention",
    "ForwardContext",
    "GatedDeltaNet",
    "GatedMlp",
    "GatedSharedExpert",
    "LatentAttention",
    "LatentSpec",
    "LayerInfo",
    "LayerNorm",
    "Loader",
    "MixtureOfExperts",
    "Mlp",
    "MlpSum",
    "MoeSpec",
    "PackedAttention",
    "QueryGain",
    "RmsNorm",
    "RopeParameters",
    "RotaryEmbedding",
    "ShortConvolution",
    "TensorParallel",
    "TokenMixer",
    "array_view",
    "divides_heads",
    "partition_heads",
]
