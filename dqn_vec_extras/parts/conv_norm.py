"""Layer normalisation over the channels of each convolution, which makes it harder for a ReLU to switch one off."""

import itertools

from torch import Tensor, nn


class ChannelNorm(nn.LayerNorm):
    """Each pixel is normalised by itself. With the channels last in memory, the permutes copy nothing."""

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(images.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def add_channel_norms(layers: nn.Sequential) -> int:
    """Put one before each activation that follows a convolution. Returns how many that made."""
    count = 0
    for index, (layer, following) in enumerate(itertools.pairwise(list(layers))):
        if isinstance(layer, nn.Conv2d):
            if isinstance(following, nn.ReLU):
                following.inplace = False  # on a permuted view, that would make the backward pass copy and reorder
            layers[index + 1] = nn.Sequential(ChannelNorm(layer.out_channels), following)
            count += 1
    return count
