"""3 x 3 convolutions by Winograd's F(4 x 4, 3 x 3): 36 products for a tile of 16 outputs, in place of 144.

See Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks". torch's CPU convolutions do not use it.
Shapes: C input channels, K output channels, T tiles.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# With fewer channels, copying the tiles costs most of the gain. With more, the 4x larger weights take too much memory.
CHANNELS = range(128, 512 + 1)
# This many tiles amortize loading the weights, and still fit in the cache.
TILES_AT_ONCE = 96

_POINTS = (0, 1, -1, 2, -1 / 2)  # and infinity


def _powers(count: int) -> Tensor:
    """Evaluates a polynomial of `count` coefficients at the six points, along both axes of a tile: [36, count**2]."""
    rows = [[point**power for power in range(count)] for point in _POINTS] + [[0] * (count - 1) + [1]]
    line = torch.tensor(rows, dtype=torch.float64)
    return torch.kron(line, line)


class _Winograd:
    def __init__(self, convolution: nn.Conv2d) -> None:
        kernels = convolution.weight.detach().flatten(2)
        self._weight = torch.einsum("pn,kcn->pck", _powers(3).float(), kernels).contiguous()  # [36, C, K]
        self._bias = torch.zeros(()) if convolution.bias is None else convolution.bias.detach()
        self._to_points = _powers(6).inverse().T.float().contiguous()
        self._to_pixels = _powers(4).T.float().contiguous()

    def __call__(self, images: Tensor) -> Tensor:
        count, _, height, width = images.shape
        down, across = math.ceil(height / 4), math.ceil(width / 4)
        output = images.new_empty(count, height, width, self._weight.shape[2])
        at_once = math.ceil(TILES_AT_ONCE / (down * across))
        for part, result in zip(images.permute(0, 2, 3, 1).split(at_once), output.split(at_once), strict=True):
            padded = F.pad(part, (0, 0, 1, 1 + -width % 4, 1, 1 + -height % 4))
            tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(0, 1, 2, 4, 5, 3).reshape(-1, 36, part.shape[3])
            points = self._to_points.expand(len(tiles), -1, -1).bmm(tiles)  # [T, 36, C]
            products = points.transpose(0, 1).bmm(self._weight).transpose(0, 1)  # [T, 36, K]
            pixels = self._to_pixels.expand(len(tiles), -1, -1).bmm(products).view(len(part), down, across, 4, 4, -1)
            untiled = pixels.transpose(2, 3).reshape(len(part), 4 * down, 4 * across, -1)
            torch.add(untiled[:, :height, :width], self._bias, out=result)
        return output.permute(0, 3, 1, 2)


def use_winograd(network: nn.Module) -> None:
    """Speed up a network for inference only. Its modules are kept, since other code may read their attributes."""
    for module in network.modules():
        if (
            type(module) is nn.Conv2d
            and (module.kernel_size, module.stride, module.padding, module.dilation) == ((3, 3), *[(1, 1)] * 3)
            and (module.groups, module.padding_mode) == (1, "zeros")
            and module.in_channels in CHANNELS
            and module.out_channels in CHANNELS
        ):
            module.forward = _Winograd(module)  # type: ignore[method-assign,assignment]
