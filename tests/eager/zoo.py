"""Small instances of architectures beyond text and image classification.

Each is a module, a maker of its arguments from a batch and a length, and the dimensions of those that may vary.
"""

from collections import OrderedDict
from typing import NamedTuple

import diffusers
import torch
import torchvision
import transformers as hf
from torch import nn


class Case(NamedTuple):
    module: nn.Module
    arguments: object
    dynamic_dims: list


class Call(nn.Module):
    def __init__(self, model, call=lambda model, *arguments: model(*arguments)[0]):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *arguments):
        return self.call(self.model, *arguments)


ENCODER = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}


def waveform(batch, length):
    return (torch.randn(batch, 200 + 37 * length),)


def wav2vec2():
    convolutions = {"conv_dim": (8, 8, 8), "conv_stride": (5, 2, 2), "conv_kernel": (10, 3, 2)}
    config = hf.Wav2Vec2Config(**ENCODER, **convolutions, num_conv_pos_embeddings=8, num_conv_pos_embedding_groups=2)
    return Case(Call(hf.Wav2Vec2ForCTC(config)), waveform, [(0, 1)])


def spectrogram_transformer():
    """Its spectrogram is computed from the waveform, in the graph."""

    def call(model, samples):
        spectrum = torch.stft(samples, 30, 10, window=torch.hann_window(30), return_complex=True)
        frames = nn.functional.adaptive_avg_pool1d(spectrum.abs().square().log1p(), 24)
        return model(frames.mT).logits

    config = hf.ASTConfig(**ENCODER, patch_size=4, frequency_stride=3, time_stride=3, max_length=24, num_mel_bins=16)
    return Case(Call(hf.ASTForAudioClassification(config), call), lambda batch, _: waveform(batch, 3)[:1], [(0,)])


def hifigan():
    config = hf.SpeechT5HifiGanConfig(
        model_in_dim=8,
        upsample_initial_channel=16,
        upsample_rates=[4, 2],
        upsample_kernel_sizes=[8, 4],
        resblock_kernel_sizes=[3],
        resblock_dilation_sizes=[[1, 3]],
    )
    module = Call(hf.SpeechT5HifiGan(config), lambda model, frames: model(frames))
    return Case(module, lambda batch, length: (torch.randn(batch, length, 8),), [(0, 1)])


def image(batch, length):
    return (torch.randn(batch, 3, 64 + 9 * length, 90 - length),)


def detr():
    backbone = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1], out_features=["stage2"])
    layers = {
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 24}.items()
    }
    model = hf.DetrForObjectDetection(hf.DetrConfig(backbone_config=backbone, d_model=16, num_queries=5, **layers))
    return Case(Call(model, lambda model, pixels: model(pixels).pred_boxes), image, [(0, 2, 3)])


def two_stage_detector():
    """Faster R-CNN's parts: a feature pyramid, proposals that survive suppression, and a head on each region."""
    detection, ops = torchvision.models.detection, torchvision.ops

    def call(parts, pixels):
        fine = parts["stem"](pixels)
        features = parts["pyramid"](OrderedDict(fine=fine, coarse=nn.functional.max_pool2d(fine, 2)))["fine"]
        (scores,), (deltas,) = parts["proposals"]([features])
        corners = deltas[0].flatten(1).t().abs().cumsum(1) * 400
        boxes = corners[ops.nms(corners, scores[0].flatten(), 0.5)]
        return parts["classes"](parts["regions"](ops.roi_align(features, [boxes], 2)))

    parts = {
        "stem": ops.Conv2dNormActivation(3, 8, stride=8, norm_layer=ops.FrozenBatchNorm2d),
        "pyramid": ops.FeaturePyramidNetwork([8, 8], 8),
        "proposals": detection.rpn.RPNHead(8, 1),
        "regions": detection.faster_rcnn.TwoMLPHead(32, 16),
        "classes": detection.faster_rcnn.FastRCNNPredictor(16, 3),
    }
    return Case(Call(nn.ModuleDict(parts), call), lambda _, length: image(1, length), [(2, 3)])


def segformer():
    config = hf.SegformerConfig(
        num_encoder_blocks=2,
        depths=[1, 1],
        sr_ratios=[2, 1],
        hidden_sizes=[8, 16],
        patch_sizes=[7, 3],
        strides=[4, 2],
        num_attention_heads=[1, 2],
        mlp_ratios=[2, 2],
        decoder_hidden_size=8,
    )
    return Case(Call(hf.SegformerForSemanticSegmentation(config)), image, [(0, 2, 3)])


def mamba():
    """Its scan is a Python loop, so the length is fixed."""
    config = hf.MambaConfig(vocab_size=20, hidden_size=8, state_size=4, num_hidden_layers=1, use_cache=False)
    return Case(Call(hf.MambaForCausalLM(config)), lambda batch, _: (torch.randint(20, (batch, 5)),), [(0,)])


def mamba2():
    heads = {"num_heads": 4, "head_dim": 4, "n_groups": 2, "chunk_size": 4}
    config = hf.Mamba2Config(vocab_size=20, hidden_size=8, state_size=4, num_hidden_layers=1, use_cache=False, **heads)
    return Case(Call(hf.Mamba2ForCausalLM(config)), lambda batch, _: (torch.randint(20, (batch, 10)),), [(0,)])


def diffusion_transformer():
    model = diffusers.DiTTransformer2DModel(2, 8, num_layers=1, sample_size=8, num_embeds_ada_norm=10)

    def arguments(batch, _):
        return torch.randn(batch, 4, 8, 8), torch.randint(10, (batch,)), torch.randint(10, (batch,))

    return Case(Call(model), arguments, [(0,), (0,), (0,)])


def latent_autoencoder():
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    model = diffusers.AutoencoderKL(**blocks, block_out_channels=[8, 8], norm_num_groups=2)
    return Case(Call(model), lambda batch, length: (torch.randn(batch, 3, 8 + length, 12),), [(0, 2)])


def dlrm():
    """Bags of sparse features, whose pairwise products join the dense ones."""

    def call(parts, dense, indices, offsets):
        features = torch.stack([parts["bottom"](dense), *(bag(indices, offsets) for bag in parts["bags"])], 1)
        rows, columns = torch.tril_indices(4, 4, -1)
        return parts["top"](torch.cat([features[:, 0], (features @ features.mT)[:, rows, columns]], 1)).sigmoid()

    def arguments(batch, length):
        return torch.randn(batch, 5), torch.randint(30, (batch + length,)), torch.arange(batch)

    bags = nn.ModuleList(nn.EmbeddingBag(30, 8, mode=mode) for mode in ("sum", "mean", "max"))
    parts = nn.ModuleDict({"bottom": nn.Linear(5, 8), "bags": bags, "top": nn.Linear(14, 1)})
    return Case(Call(parts, call), arguments, [(0,), (0,), (0,)])


ALL = [
    wav2vec2,
    spectrogram_transformer,
    hifigan,
    detr,
    two_stage_detector,
    segformer,
    mamba,
    mamba2,
    diffusion_transformer,
    latent_autoencoder,
    dlrm,
]
