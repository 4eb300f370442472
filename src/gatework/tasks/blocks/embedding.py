"""An embedding whose table can also be the output layer."""

from torch import Tensor, nn


class ScaledEmbedding(nn.Embedding):
    """Keeps small weights, as an output layer needs, and scales them up to the size that an input needs."""

    def reset_parameters(self) -> None:
        nn.init.uniform_(self.weight, -(self.embedding_dim**-0.5), self.embedding_dim**-0.5)

    def forward(self, tokens: Tensor) -> Tensor:
        return super().forward(tokens) * self.embedding_dim**0.5
