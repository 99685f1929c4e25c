import random

from tests.helpers.builds import read_megatron


def numbered(name, count, longest=60):
    """Distinct texts of uneven length, which say where they came from."""
    rng = random.Random(name)
    return [f"{name} {number} " + "x" * rng.randint(0, longest) for number in range(count)]


def texts_in(out, split="train", stem="data_text_document"):
    """The texts of a Megatron build that used the `bytes` tokenizer."""
    return [bytes(ids[:-1]).decode() for ids in read_megatron(out, split, stem)]


def tokens_of(texts, name=""):
    return sum(len(text) + 1 for text in texts if text.startswith(name))
