"""One PPO update of a recurrent policy, over rollouts in which episodes end at different steps.

`reset` does in one call what otherwise takes a Python loop over torch's cell. Both are run here.
"""

import torch
from torch import nn

import gatework

STEPS, ENVIRONMENTS, OBSERVED, HIDDEN, ACTIONS = 128, 8, 64, 128, 6


def fused(memory, observations, state, episode_starts):
    return memory(observations, state, reset=episode_starts)[0]


def step_loop(memory, observations, state, episode_starts):
    (h,), (c,) = state
    outputs = []
    for observation, starts in zip(observations, episode_starts, strict=True):
        carried = ~starts[:, None]
        h, c = torch.lstm_cell(observation, (h * carried, c * carried), *memory.parameters())
        outputs.append(h)
    return torch.stack(outputs)


def clipped_loss(logits, actions, old_log_probabilities, advantages):
    ratio = (torch.distributions.Categorical(logits=logits).log_prob(actions) - old_log_probabilities).exp()
    return -torch.minimum(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages).mean()


def main():
    memory, actor = gatework.LSTM(OBSERVED, HIDDEN), nn.Linear(HIDDEN, ACTIONS)
    parameters = [*memory.parameters(), *actor.parameters()]
    # Random numbers stand in for a rollout, and for the state in which it began.
    shape = (STEPS, ENVIRONMENTS)
    observations, episode_starts = torch.randn(*shape, OBSERVED), torch.rand(shape) < 0.05
    taken = torch.randint(ACTIONS, shape), torch.full(shape, 1 / ACTIONS).log(), torch.randn(shape)
    state = tuple(torch.randn(2, 1, ENVIRONMENTS, HIDDEN))

    gradients = {}
    for run in (step_loop, fused):
        loss = clipped_loss(actor(run(memory, observations, state, episode_starts)), *taken)
        gradients[run] = torch.autograd.grad(loss, parameters)
        print(f"{run.__name__}: loss {loss.item():.6f}")
    torch.testing.assert_close(gradients[fused], gradients[step_loop], rtol=1e-4, atol=1e-7)
    print("The gradients agree.")

    for parameter, gradient in zip(parameters, gradients[fused], strict=True):
        parameter.grad = gradient
    nn.utils.clip_grad_norm_(parameters, 0.5)
    torch.optim.Adam(parameters, lr=3e-4).step()


if __name__ == "__main__":
    torch.manual_seed(0)
    main()
