"""Two cells that torch lacks, each fused forwards and backwards from the equations below."""

import torch
import torch.nn.functional as F

import gatework


@gatework.cell(gates=["forget", "candidate", "output"])
def coupled_lstm(step, hidden, cell):
    """An LSTM that writes exactly as much as it forgets (Greff et al., 2017)."""
    f, g, o = step.gates
    f = f.sigmoid()
    cell = f * cell + (1 - f) * g.tanh()
    step.record(forget=f)
    return o.sigmoid() * cell.tanh(), cell


@gatework.cell(gates=1)
def leaky_rnn(step, hidden):
    """Each unit moves towards its input with its own learned time constant, 1 + exp(log_tau) steps."""
    rate = 1 / (1 + step.parameter("log_tau", init=lambda tensor: tensor.uniform_(0, 4)).exp())
    return hidden + rate * (step.gates[0].tanh() - hidden)


def main():
    x = torch.randn(50, 16, 1)
    target = x.cumsum(0) / torch.arange(1, 51)[:, None, None]  # the mean so far
    for cell in (coupled_lstm, leaky_rnn):
        layer, head = gatework.Recurrent(cell, 1, 32, num_layers=2), torch.nn.Linear(32, 1)
        optimizer = torch.optim.Adam([*layer.parameters(), *head.parameters()], lr=0.01)
        losses = []
        for _ in range(100):
            loss = F.mse_loss(head(layer(x)[0]), target)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        print(f"{cell.name}: loss {losses[0]:.4f} -> {losses[-1]:.4f} on {gatework.explain(layer, x)}")


if __name__ == "__main__":
    torch.manual_seed(0)
    main()
