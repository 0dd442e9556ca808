"""`mfcn_jax.models.copy_move` in PyTorch."""

import torch
import torch.nn.functional as F


def _blur(x, sigma: float, reach: int):
    """A Gaussian filter over the last two axes of (N, C, H, W), mirrored at the frame."""
    weights = torch.exp(-0.5 * (torch.arange(-reach, reach + 1.0, device=x.device) / sigma) ** 2)
    weights = (weights / weights.sum()).expand(x.shape[1], 1, 1, -1)
    for axis, kernel in (3, weights), (2, weights.mT):
        first, last = (x.narrow(axis, start, reach).flip(axis) for start in (0, -reach))
        x = F.conv2d(torch.cat([first, x, last], axis), kernel, groups=x.shape[1])
    return x


def _likely_offsets(detail):
    (height, width), device = detail.shape[2:], detail.device
    power = torch.view_as_real(torch.fft.rfft2(detail)).square().sum(-1)
    fy, fx = torch.fft.fftfreq(height, device=device), torch.fft.rfftfreq(width, device=device)
    ripple = (power / (_blur(power, 2, 4) + 1e-6)).clamp(max=4) - 1
    band = torch.exp(-(fy[:, None] ** 2 + fx**2) / 0.25)
    peaks = torch.fft.irfft2(ripple * band, (height, width))[:, 0, : height // 2 + 1]
    y, x = torch.arange(height // 2 + 1, device=device), torch.arange(width, device=device)
    near = y[:, None] ** 2 + torch.minimum(x, width - x) ** 2 < 12**2
    highest, columns = peaks.masked_fill(near, -torch.inf).max(2)
    rows = highest.topk(10).indices
    offsets = torch.stack([rows, columns.gather(1, rows)], 2)
    opposite = torch.stack([-offsets[..., 0] % height, -offsets[..., 1] % width], 2)
    return torch.cat([offsets, opposite], 1)


@torch.no_grad()
def find_matches(grey):
    """(N, 1, H, W) to measures (N, 4, H / 4, W / 4) and offsets (N, H / 4, W / 4, 2)."""
    detail = grey - _blur(grey, 1.2, 2)
    contrast = (_blur(F.avg_pool2d(detail * detail, 4), 1, 2) + 2).sqrt()
    offsets = _likely_offsets(detail / F.interpolate(contrast, scale_factor=4))
    texture = _blur(grey, 0.7, 2) - _blur(grey, 2, 5)
    energy = F.avg_pool2d(texture * texture, 4)
    # Every offset of every image, as a view of the image tiled two by two.
    views = texture[:, 0].tile(2, 2).unfold(1, grey.shape[2], 1).unfold(2, grey.shape[3], 1)
    images = torch.arange(len(grey), device=grey.device)[:, None]
    differences = F.avg_pool2d(
        views[images, offsets[..., 0], offsets[..., 1]].sub_(texture).square_(), 4
    )
    fine = ((differences + 0.5) / (2 * energy + 0.5)).clamp(max=1.5)
    wide, best = _blur(fine, 2, 4).min(1, keepdim=True)
    fine, differences = fine.gather(1, best), differences.gather(1, best)
    measures = torch.cat([fine, _blur(fine, 0.8, 2), wide, differences / 50 + 0.01], 1)
    return (measures + 0.02).log(), offsets[images[..., None], best[:, 0]]


def features_at_matches(features, offsets):
    """For (N, C, h, w) features at stride 8, those that lie at each one's match."""
    (count, _, height, width), device = features.shape, features.device
    offsets = (offsets[:, 1::2, 1::2] + 4) // 8
    rows = (torch.arange(height, device=device)[:, None] + offsets[..., 0]) % height
    columns = (torch.arange(width, device=device) + offsets[..., 1]) % width
    images = torch.arange(count, device=device)[:, None, None]
    return features.permute(0, 2, 3, 1)[images, rows, columns].permute(0, 3, 1, 2)
