"""Our networks in PyTorch, as a PyTorch user would write them for speed."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from benchmarks.torch_matching import features_at_matches, find_matches
from mfcn_jax.models.compact import GREY, Compact
from mfcn_jax.models.layers import ConvNorm
from mfcn_jax.models.network import MFCN


def _tensor(variable, *order: int) -> torch.Tensor:
    array = np.array(variable[...])
    return torch.from_numpy(array.transpose(order).copy() if order else array)


def _conv_norm(layer: ConvNorm) -> nn.Sequential:
    taps, _, inputs, outputs = layer.conv.kernel.shape
    stride = layer.conv.strides
    conv = nn.Conv2d(inputs, outputs, taps, stride, taps // 2, bias=False, device="meta")
    conv.weight = nn.Parameter(_tensor(layer.conv.kernel, 3, 2, 0, 1))
    norm = nn.BatchNorm2d(outputs)
    norm.weight.data, norm.bias.data = _tensor(layer.norm.scale), _tensor(layer.norm.bias)
    norm.running_mean, norm.running_var = _tensor(layer.norm.mean), _tensor(layer.norm.var)
    return nn.Sequential(conv, norm)


def _conv_norms(layers) -> nn.ModuleList:
    return nn.ModuleList(map(_conv_norm, layers))


class TorchVGG(nn.Module):
    def __init__(self, ours) -> None:
        super().__init__()
        self.stages = nn.ModuleList(map(_conv_norms, ours.stages))
        self.fc6, self.fc7 = _conv_norm(ours.fc6), _conv_norm(ours.fc7)

    def forward(self, x):
        pools = []
        for *first, last in self.stages:
            for layer in first:
                x = layer(x).relu_()
            x = F.max_pool2d(last(x), 2).relu_()
            pools.append(x)
        return [self.fc7(self.fc6(x).relu_()).relu_(), pools[3], pools[2]]


class TorchResidual(nn.Module):
    def __init__(self, ours) -> None:
        super().__init__()
        self.first, self.second = _conv_norm(ours.first), _conv_norm(ours.second)
        self.shortcut = nn.Identity() if ours.shortcut is None else _conv_norm(ours.shortcut)

    def forward(self, x):
        return self.second(self.first(x).relu_()).add_(self.shortcut(x)).relu_()


class TorchCompact(nn.Module):
    def __init__(self, ours) -> None:
        super().__init__()
        self.stem, self.noise = _conv_norm(ours.stem).requires_grad_(False), _conv_norms(ours.noise)
        self.match_stem, self.gate = _conv_norm(ours.match_stem), _conv_norm(ours.gate)
        self.contrast = _conv_norm(ours.contrast)
        self.register_buffer("grey", torch.tensor(GREY))
        self.stages = nn.ModuleList(nn.Sequential(*map(TorchResidual, s)) for s in ours.stages)
        self.context = nn.ModuleList(map(TorchResidual, ours.context))
        self.global_context = nn.Parameter(_tensor(ours.global_context.kernel))
        self.lateral, self.merge = _conv_norms(ours.lateral), _conv_norms(ours.merge)
        laplacian = torch.tensor([[0.0, -2, 0], [-2, 8, -2], [0, -2, 0]])
        self.register_buffer("laplacian", laplacian.repeat(3, 1, 1, 1))

    def forward(self, x):
        with torch.autocast(x.device.type, enabled=False):
            measures, offsets = find_matches((x.permute(0, 2, 3, 1) @ self.grey)[:, None])
        measures = measures.contiguous(memory_format=torch.channels_last)
        residual = F.softsign(F.conv2d(x, self.laplacian, padding=1, groups=3))
        noise = self.noise[1](self.noise[0](residual).relu_())
        x = F.max_pool2d(self.stem(x), 3, 2, 1).relu_() + noise + self.match_stem(measures)
        skips = []
        for stage in self.stages:
            x = stage(x)
            skips.append(x)
        x = self.context[0](x)
        x = self.context[1](x + (x.mean((2, 3)) @ self.global_context)[..., None, None])
        for level, (lateral, merge) in enumerate(zip(self.lateral, self.merge, strict=True)):
            x = F.interpolate(x, scale_factor=2)
            if level == 1:
                gate = self.gate(measures[..., 1::2, 1::2]).sigmoid_()
                x = x + gate * self.contrast(x - features_at_matches(x, offsets))
            x = merge(lateral(skips.pop()).add_(x).relu_()).relu_()
        return [x]


class TorchBranch(nn.Module):
    def __init__(self, ours) -> None:
        super().__init__()
        self.scores = nn.ParameterList(_tensor(k, 3, 2, 0, 1) for k in ours.scores)
        self.biases = nn.ParameterList(_tensor(bias) for bias in ours.biases)
        self.upsamplers = nn.ParameterList(_tensor(k, 2, 3, 0, 1) for k in ours.upsamplers)

    def forward(self, features):
        if features[0].is_cpu and torch.is_autocast_enabled("cpu"):  # PyTorch 2.13 would crash.
            with torch.autocast("cpu", enabled=False):
                return self.forward([feature.float() for feature in features])
        x = 0
        for i, feature in enumerate(features):
            x = x + F.conv2d(feature, self.scores[i], self.biases[i])
            factor = self.upsamplers[i].shape[-1] // 2
            x = F.conv_transpose2d(x, self.upsamplers[i], stride=factor, padding=factor // 2)
        return x[:, 1].float() - x[:, 0].float()


class TorchMFCN(nn.Module):
    """The twin of `ours`, with its weights, in channels-last memory."""

    def __init__(self, ours: MFCN) -> None:
        super().__init__()
        encoder = TorchCompact if isinstance(ours.encoder, Compact) else TorchVGG
        self.encoder = encoder(ours.encoder)
        self.branches = nn.ModuleList(map(TorchBranch, ours.branches))
        self.register_buffer("mean", torch.tensor(ours.mean))
        self.register_buffer("std", torch.tensor(ours.std))
        self.to(memory_format=torch.channels_last)

    def forward(self, images):
        _, height, width, _ = images.shape
        x = ((images - self.mean) / self.std).permute(0, 3, 1, 2)
        if height % 32 or width % 32:
            x = F.pad(x, (0, -width % 32, 0, -height % 32))
        features = self.encoder(x.contiguous(memory_format=torch.channels_last))
        return torch.stack([branch(features) for branch in self.branches], 1)[..., :height, :width]

    def fold(self) -> "TorchMFCN":
        """Fold every batch norm into its convolution, for inference."""
        for module in list(self.eval().modules()):
            if isinstance(module, nn.Sequential) and isinstance(module[-1], nn.BatchNorm2d):
                module[0], module[1] = fuse_conv_bn_eval(*module), nn.Identity()
        return self.to(memory_format=torch.channels_last).requires_grad_(False)


def torch_loss(logits, targets, weights, dice: float):
    """Our loss without padding: logits and targets (N, branches, H, W), weights (branches, 2)."""
    weight = torch.where(targets > 0, weights[:, 1, None, None], weights[:, 0, None, None])
    loss = F.binary_cross_entropy_with_logits(logits, targets, weight) * logits.shape[1]
    if dice:
        p = logits.sigmoid()
        overlap, total = (p * targets).sum((2, 3)), (p + targets).sum((2, 3))
        present = targets.amax((2, 3))
        missed = (1 - 2 * overlap / (total + 1)) * present
        loss = loss + dice * (missed.sum(0) / present.sum(0).clamp(min=1)).sum()
    return loss
