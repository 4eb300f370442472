"""Next-character suggestions, as an input method makes them, with only onnxruntime and NumPy.

gatework train text book.txt --model book.gw
gatework export book.gw --out book.onnx --int8
python examples/suggest_onnx.py book.onnx "To be or n"
"""

import json
import sys

import numpy as np
import onnxruntime


class Keyboard:
    """Keeps the state after each keystroke, so that typing costs one step and deleting costs none."""

    def __init__(self, path):
        self.session = onnxruntime.InferenceSession(path)
        self.alphabet = json.loads(self.session.get_modelmeta().custom_metadata_map["gatework"])["alphabet"]
        size = self.session.get_inputs()[1].shape[1]
        self.history = [self._read("", np.zeros((1, size), np.float32))]  # zeros are the start of a text

    def _read(self, text, state):
        characters = np.array([[ord(character) for character in text]], np.int64)
        return self.session.run(["probabilities", "next_state"], {"characters": characters, "state": state})

    def type(self, character):
        _, state = self.history[-1]
        self.history.append(self._read(character, state))

    def delete(self):
        if len(self.history) > 1:
            self.history.pop()

    def suggest(self, top=5):
        """The likeliest next characters, each with its probability."""
        (probabilities,), _ = self.history[-1]
        return [(self.alphabet[i], float(probabilities[i])) for i in np.argsort(-probabilities)[:top]]


def main(path, text):
    keyboard = Keyboard(path)
    for typed, character in enumerate(text, 1):
        keyboard.type(character)
        offers = "  ".join(f"{offer!r} {probability:.0%}" for offer, probability in keyboard.suggest())
        print(f"{text[:typed]!r:{len(text) + 4}}{offers}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
