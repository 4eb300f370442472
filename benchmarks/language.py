"""Language models: loss on the last tenth of two books, and the speed of sampling and of suggestions.

python -m benchmarks.language DATA_FOLDER [ROW...] [--keep FOLDER]
"""

import copy
import statistics
import time

import torch

import gatework
from benchmarks.rows import print_table, read_arguments
from gatework.data.text.running_text import read_text
from gatework.tasks.text.alphabet import Alphabet
from gatework.tasks.text.network import Shape, TextNetwork
from gatework.tasks.text.reader import Reader
from gatework.tasks.text.sampling import continuation

BOOKS = {"shakespeare": "text/tinyshakespeare.txt", "hongloumeng": "text/红楼梦.txt"}
SECONDS = 60
TURNS, CHARACTERS_A_TURN = 7, 500


def quality(name, text, keep):
    cut = len(text) * 9 // 10
    start = time.perf_counter()
    model = gatework.LanguageModel(max_time=SECONDS).fit(text[:cut])
    seconds = time.perf_counter() - start
    scores = model.evaluate(text[cut:])
    if keep:
        model.save(keep / f"{name}.gw")
    keystrokes = []
    for end in range(cut + 1, cut + 2000):
        start = time.perf_counter()
        model.suggest(text[cut:end])
        keystrokes.append(time.perf_counter() - start)
    return {
        "Text": name,
        "Training, s": f"{seconds:.0f}",
        "Nats per character": f"{scores['loss']:.3f}",
        "Frequencies alone": f"{scores['baseline_loss']:.3f}",
        "Keystroke: median, µs": f"{statistics.median(keystrokes) * 1e6:.0f}",
        "99th percentile": f"{statistics.quantiles(keystrokes, n=100)[-1] * 1e6:.0f}",
    }


def torch_sampler(network):
    """The same weights in torch's modules. Each runs on whichever thread count suits it."""
    layer = gatework.restore(copy.deepcopy(network.recurrent))
    cell = torch.nn.LSTMCell(layer.input_size, layer.hidden_size)
    cell.load_state_dict({name.removesuffix("_l0"): weight for name, weight in layer.state_dict().items()})
    table, weight, bias = (
        network.embedding(torch.arange(len(network.bias))),
        network.output_weight,
        network.bias,
    )

    @torch.inference_mode()
    def sample(use_cell):
        token, state = torch.zeros(1, dtype=torch.int64), None
        for _ in range(CHARACTERS_A_TURN):
            state = cell(table[token], state) if use_cell else layer(table[token][None], state)[1]
            logits = torch.nn.functional.linear(state[0].view(-1), weight, bias)
            token = torch.multinomial((logits / 0.8).softmax(-1), 1)

    return sample


def rate(function, threads):
    torch.set_num_threads(threads)
    start = time.perf_counter()
    function()
    return CHARACTERS_A_TURN / (time.perf_counter() - start)


def sampling(name, text):
    """Embedding 64, H=256 and a full output layer, untrained, since the weights do not change the work."""
    alphabet, cores = Alphabet.of(text), torch.get_num_threads()
    network = TextNetwork(Shape("lstm", len(alphabet), 64, 256)).eval()
    characters, sample = continuation(Reader(network), alphabet, "", 0.8, 1, 0), torch_sampler(network)
    contenders = [(lambda: [next(characters) for _ in range(CHARACTERS_A_TURN)], cores)]
    contenders += [(lambda c=cell: sample(c), threads) for cell in (False, True) for threads in (1, cores)]
    turns = [[rate(*contender) for contender in contenders] for _ in range(TURNS)]
    ours, *peers = map(statistics.median, zip(*turns, strict=True))
    layer, cell = max(peers[:2]), max(peers[2:])
    return {
        "Alphabet": f"{name}, {len(alphabet.characters):,}",
        "Characters/s": f"{ours:,.0f}",
        "torch `nn.LSTM`": f"{layer:,.0f} ({ours / layer:.1f}x)",
        "torch `nn.LSTMCell`": f"{cell:,.0f} ({ours / cell:.1f}x)",
    }


def main():
    arguments = read_arguments(__doc__, [*BOOKS, "sampling"])
    texts = {name: read_text(arguments.data / path) for name, path in BOOKS.items()}
    print_table(quality(name, texts[name], arguments.keep) for name in arguments.rows if name in BOOKS)
    if "sampling" in arguments.rows:
        print_table(sampling(name, text) for name, text in texts.items())


if __name__ == "__main__":
    main()
