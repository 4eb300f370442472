"""A word tagger: the code points of words in, and their tags out, with the Viterbi search in the file."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gatework.tasks.export.graph import Graph, Port, Run, Table, largest_gap, stacked
from gatework.tasks.words.crf import viterbi
from gatework.tasks.words.lexicon import LETTERS, WORD, code_points
from gatework.tasks.words.word_tagger import WordTagger

if TYPE_CHECKING:
    import onnx

_IMPOSSIBLE = -1e9
# Scores are (steps, batch, K + 1). A sentence starts in state 0, its edge, and is padded with that state.
_VITERBI = """
<domain: "gatework", opset_import: ["": 18]>
Viterbi (scores, start, into) => (path) {
    last, pointers = Scan <num_scan_inputs = 1, body = forward (before, emitted) => (after, pointer) {
        middle = Constant <value_ints = [1]> ()
        inner = Constant <value_ints = [2]> ()
        rows = Unsqueeze (before, middle)
        sums = Add (rows, into)
        best = ReduceMax <keepdims = 0> (sums, inner)
        after = Add (best, emitted)
        pointer = ArgMax <axis = 2, keepdims = 0> (sums)
    }> (start, scores)
    final = ArgMax <axis = 1> (last)
    first, path = Scan <num_scan_inputs = 1, scan_input_directions = [1], scan_output_directions = [1],
                        body = backward (state, back) => (earlier, chosen) {
        chosen = Identity (state)
        earlier = GatherElements <axis = 1> (back, state)
    }> (final, pointers)
}
"""


def graph(model: WordTagger) -> Graph:
    return WordGraph(model)


class WordGraph(Graph):
    into: Tensor

    def __init__(self, model: WordTagger) -> None:
        super().__init__()
        self.model, self.network, self.lexicon = model, model.network_, model._lexicon
        scheme, points = model.scheme_, [*map(ord, self.lexicon.alphabet.characters)]
        self.inputs = {"words": Port(np.int64, ("batch", "steps", LETTERS))}
        self.outputs = {
            "tags": Port(str, ("batch", "steps")),
            "probabilities": Port(np.float32, ("batch", "steps", len(scheme))),
        }
        self.description = {"tags": scheme.tags, "scheme": scheme.name}
        self.find_characters = self.add_table(Table(points, range(1, len(points) + 1), 0))
        self.find_features = self.add_table(Table(self.lexicon.keys.tolist(), range(1, len(self.lexicon)), 0))
        parting = [scheme.parting_tag(label) for label in range(len(scheme))] if scheme.name == "IOB1" else []
        self.name_tags = self.add_names(["", *scheme.tags, *parting])
        into = self.network.transitions(scheme.allowed()).detach().T.clamp_min(_IMPOSSIBLE).contiguous()
        into[0, 0] = 0
        self.register_buffer("into", into)

    def forward(self, words: Tensor) -> tuple[Tensor, ...]:
        words = words.transpose(0, 1)
        is_word = words[..., 0] > 0  # (steps, batch)
        emissions = self._emissions(words, is_word)
        edge = torch.where(is_word, _IMPOSSIBLE, 0.0)[..., None]
        scores = torch.cat([edge, torch.where(is_word[..., None], emissions, _IMPOSSIBLE)], 2)
        only_edge = functional.pad(torch.zeros_like(edge[:1]), (0, emissions.shape[2]), value=_IMPOSSIBLE)
        scores = torch.cat([scores, only_edge])
        states = torch.onnx.ops.symbolic(
            "gatework::Viterbi",
            [scores, only_edge[0], self.into],
            dtype=torch.int64,
            shape=(*scores.shape[:2], 1),
            version=1,
        )[:-1, :, 0]
        if self.model.scheme_.name == "IOB1":
            kinds = (states + 2) // 4  # 0 outside spans
            touches = (kinds > 0) & (kinds == functional.pad(kinds, (0, 0, 1, 0))[:-1])
            states = (
                states + touches.long() * emissions.shape[2] * ((states % 4 == 1) | (states % 4 == 2)).long()
            )
        return self.name_tags(states.T), (emissions.softmax(2) * is_word[..., None]).transpose(0, 1)

    def _emissions(self, words: Tensor, is_word: Tensor) -> Tensor:
        """What the network computes from packed words, here from padded ones."""
        network, points = self.network, words.reshape(-1, LETTERS)
        characters, sizes = self.find_characters(points), (points > 0).long().sum(1).clamp_min(1)
        features = self.find_features(self.lexicon.keys_of(characters, sizes)).view(*is_word.shape, -1)
        if network.shape.by_character:
            own = features[..., WORD] * is_word.long()
            around = functional.pad(own, (0, 0, 1, 1))
            pairs = self.lexicon.pair_keys(around[:-2], own, around[2:])
            features = torch.cat([features, self.find_features(pairs)], 2)
        is_last, lengths, scores = torch.arange(LETTERS)[:, None] == sizes - 1, is_word.long().sum(0), []
        for member in network.members:
            output = member.speller(member.character_embedding(characters.T), lengths=sizes)[0]
            forwards, backwards = output.chunk(2, 2)
            spelled = torch.cat([(forwards * is_last[..., None]).sum(0), backwards[0]], 1)
            vectors = member.embedding(features)
            x = [vectors[:, :, WORD], vectors[:, :, WORD + 1 :].sum(2), spelled.view(*is_word.shape, -1)]
            scores.append(member.head(member.recurrent(torch.cat(x, 2), lengths=lengths)[0]))
        return torch.stack(scores).mean(0)

    def complete(self, model: "onnx.ModelProto") -> None:
        from onnx import inliner, parser

        model.functions.append(parser.parse_function(_VITERBI))
        model.CopyFrom(inliner.inline_local_functions(model))
        kept = [each for each in model.opset_import if each.domain != "gatework"]
        del model.opset_import[:]
        model.opset_import.extend(kept)

    @torch.no_grad()
    def difference(self, run: Run, random: np.random.Generator) -> float:
        """The tags are checked against the file's own probabilities, since rounding may tip a tie."""
        scheme, letters = self.model.scheme_, [*self.lexicon.alphabet.characters[:30], "\U0001f9ff"]
        transitions, gaps = self.network.transitions(scheme.allowed()).numpy(), []
        for lengths in ([1], [40, 2, 9]):
            sizes = [random.choice([1, 1, 1, 2, 3, 5, 30], length) for length in lengths]
            sentences = [["".join(random.choice(letters, size)) for size in own] for own in sizes]
            found = run(words=stacked([code_points(each).long().numpy() for each in sentences], 0))
            for sentence, tags, chances in zip(sentences, found["tags"], found["probabilities"], strict=True):
                corpus, chances = self.model._corpus([sentence]), chances[: len(sentence)]
                batch = corpus.batch(corpus.starts, corpus.lengths)
                best = viterbi(np.log(chances.clip(1e-38)), transitions, batch.packing)
                agrees = [tags[: len(sentence)].tolist()] == scheme.decode(best, corpus.lengths)
                gaps.append(largest_gap(chances, self.network(batch).softmax(1).numpy()) if agrees else 1.0)
        return max(gaps)
