"""Beam search over an exported translator, with only onnxruntime, NumPy and SentencePiece.

gatework train translate pairs.tsv --model pairs.gw
gatework export pairs.gw --out pairs.onnx
python examples/translate_onnx.py pairs.onnx "A sentence to translate."
"""

import base64
import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import sentencepiece


class Translator:
    def __init__(self, path):
        self.encoder = onnxruntime.InferenceSession(path)
        self.decoder = onnxruntime.InferenceSession(Path(path).with_suffix(".decoder.onnx"))
        self.about = json.loads(self.encoder.get_modelmeta().custom_metadata_map["gatework"])
        tokenizer = base64.b64decode(self.about["source_tokenizer"])
        self.tokenizer = sentencepiece.SentencePieceProcessor(model_proto=tokenizer)

    def translate(self, sentence, beam=5):
        plain = " ".join(sentence.split()).translate(str.maketrans(self.about["source_replacements"]))
        source = self.tokenizer.encode(plain, add_eos=True)
        tokens = self.search(np.array([source], np.int64), beam) if len(source) > 1 else []
        return "".join(self.about["target_subwords"][token] for token in tokens).replace("▁", " ").lstrip()

    def search(self, source, beam):
        """The tokens with the highest mean log-probability. A hypothesis that has ended keeps its place."""
        pad, unknown, start, end = (self.about["tokens"][name] for name in ("pad", "unknown", "start", "end"))
        keys, values = self.encoder.run(None, {"source": source})
        memory = {"source": source, "keys": keys, "values": values}
        longest = int(source.shape[1] * self.about["stretch"]) + self.about["spare_tokens"]
        tokens, scores = (
            np.array([[start]], np.int64),
            np.zeros(1),
        )  # (hypotheses, steps so far), (hypotheses,)
        state = np.zeros((1, self.decoder.get_inputs()[-1].shape[1]), np.float32)
        while not (ended := tokens[:, -1] == end).all():
            repeated = {name: value.repeat(len(tokens), 0) for name, value in memory.items()}
            options, state = self.decoder.run(None, repeated | {"previous": tokens[:, -1], "state": state})
            closing = np.where(ended, 0, options[:, end]) if tokens.shape[1] > 1 else -np.inf
            options[ended | (tokens.shape[1] > longest)] = options[:, [pad, unknown, start]] = -np.inf
            options[:, end] = closing
            totals = (scores[:, None] + options).ravel()
            best = np.argpartition(-totals, min(beam, len(totals) - 1))[:beam]
            best = best[np.isfinite(totals[best])]
            parents, chosen = np.divmod(best, options.shape[1])
            tokens, scores, state = np.column_stack([tokens[parents], chosen]), totals[best], state[parents]
        winner = tokens[np.argmax(scores / (tokens != end).sum(1))]
        return winner[1:][winner[1:] != end].tolist()


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    print(*map(Translator(sys.argv[1]).translate, sys.argv[2:]), sep="\n")
