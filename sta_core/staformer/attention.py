"""Dual image-video attention (the paper's Eq. 2)."""

from torch import Tensor, nn

from sta_core.encoders.layers import Positions, attend, mlp
from sta_core.encoders.protocols import Tokens


class CrossAttention(nn.Module):
    """Refines one modality's tokens with the other's."""

    def __init__(
        self, width: int, heads: int, own_grid: tuple[int, int], other_grid: tuple[int, int]
    ) -> None:
        super().__init__()
        self.heads = heads
        self.own_positions = Positions(own_grid, width)
        self.other_positions = Positions(other_grid, width)
        self.own_norm, self.other_norm, self.mlp_norm = (nn.LayerNorm(width) for _ in range(3))
        self.query, self.key, self.value = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.mlp = mlp(width, 4 * width, width)

    def forward(self, own: Tokens, other: Tokens) -> Tokens:
        asking: Tensor = self.own_norm(own.sequence + self.own_positions(own.grid))
        source: Tensor = self.other_norm(other.sequence + self.other_positions(other.grid))
        gathered = attend(self.query(asking), self.key(source), self.value(source), self.heads)
        tokens = own.sequence + gathered
        return Tokens(tokens + self.mlp(self.mlp_norm(tokens)), own.grid)


class DualAttention(nn.Module):
    """`fusion` says which of the two modalities query the other: both, one or, for sum, neither."""

    def __init__(
        self,
        width: int,
        heads: int,
        image_grid: tuple[int, int],
        video_grid: tuple[int, int],
        fusion: str = "dual",
        sequential: bool = False,
    ) -> None:
        super().__init__()
        self.sequential = sequential
        self.image_guided = self.video_guided = None
        if fusion in ("dual", "image_queries"):
            self.image_guided = CrossAttention(width, heads, image_grid, video_grid)
        if fusion in ("dual", "video_queries"):
            self.video_guided = CrossAttention(width, heads, video_grid, image_grid)

    def forward(self, image: Tokens, video: Tokens) -> tuple[Tokens, Tokens]:
        refined = self.image_guided(image, video) if self.image_guided else image
        if self.video_guided:
            video = self.video_guided(video, refined if self.sequential else image)
        return refined, video
