"""AdamW with clipping and a moving average of the weights."""

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from gatework.tasks.training import ranks


class Optimiser:
    """Uses torch's functional AdamW: the class imports the compiler, which adds a second to every command."""

    def __init__(self, model: nn.Module, weight_decay: float, clip: float, average_over: int) -> None:
        self.weights: list[Tensor] = [p for p in model.parameters() if p.requires_grad]
        self.weight_decay, self.clip, self.average_over = weight_decay, clip, average_over
        self.average = [p.detach().clone() for p in self.weights if average_over > 1]
        self.means = [torch.zeros_like(p) for p in self.weights]
        self.squares = [torch.zeros_like(p) for p in self.weights]
        self.steps = [torch.zeros((), device=p.device) for p in self.weights]

    def state(self) -> dict[str, Tensor]:
        """The live tensors: copy into them to restore."""
        groups = {"average": self.average, "mean": self.means, "square": self.squares, "step": self.steps}
        return {f"{name}.{i}": t for name, group in groups.items() for i, t in enumerate(group)}

    def step(self, loss: Tensor, rate: float, step: int) -> bool:
        """Descend on `loss`. Returns False, and changes nothing, if it or its gradient is not finite."""
        gradients = list(torch.autograd.grad(loss, self.weights, materialize_grads=True))
        loss, *gradients = ranks.all_reduce_mean([loss.detach(), *(each.contiguous() for each in gradients)])
        norm = nn.utils.get_total_norm(gradients)
        if not (norm + loss).isfinite():
            return False
        with torch.no_grad():
            adamw(
                self.weights,
                torch._foreach_div(gradients, (norm / self.clip).clamp_min(1)),  # type: ignore[arg-type]
                self.means,
                self.squares,
                [],
                self.steps,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.99,
                lr=rate,
                weight_decay=self.weight_decay,
                eps=1e-8,
                maximize=False,
            )
            if self.average:  # early on it is short, so that it forgets the initial weights
                torch._foreach_lerp_(self.average, self.weights, max(1 / self.average_over, 5 / (step + 5)))
        return True

    @torch.no_grad()
    def swap(self) -> None:
        """Exchange the model's weights with their moving average."""
        for weight, average in zip(self.weights, self.average, strict=False):
            held = weight.clone()
            weight.copy_(average)
            average.copy_(held)
