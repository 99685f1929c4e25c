"""The reference takes a text without seams in windows, and gives the ids that the library gives for the whole."""

import random
from pathlib import Path

import pytest

from tests.helpers.reference_tokenizers import HUB, STYLES, job_for, resolve, styled_tokenizer
from tokenmill.engine.tokenizers.info import TokenizerInfo
from tokenmill.engine.tokenizers.loaded import reference_in
from tokenmill.engine.tokenizers.references import fast

FRAGMENTS = [
    *"[],.'-=/1907aZ\t",
    *(
        "'s",
        "'LL",
        "the",
        "camelCase",
        "------",
        "1111111",
        "  ",
        "\n\n",
        "\r\n ",
        "\x00",
        "\u200b",
        "e\u0301",
        "\u0338",
    ),
    *("½", "ﬁ", "ΟΔΟΣ", "中文", "。", "😀", "▁", "\u088f"),
]


@pytest.mark.parametrize("key", [*HUB, *STYLES])
def test_windows_give_the_ids_of_the_whole(key, monkeypatch):
    for name, value in {"_LONG_TEXT": 1000, "_WINDOW": 400, "_MARGIN_WORDS": 32}.items():
        monkeypatch.setattr(fast, name, value)
    job = job_for(HUB.get(key) or styled_tokenizer(key), special_tokens="parse", engine="reference")
    folder, generator = Path(resolve(job)[0].folder), random.Random(0)
    reference, aliased = reference_in(folder, True), fast.AliasedReference(folder, TokenizerInfo.read(folder), {})
    added = [token["content"] for token in reference.spec["added_tokens"]][:5]
    for _ in range(15):
        fragments = generator.sample(FRAGMENTS + added, generator.choice([1, 2, 3, 6, 30]))
        runs = (generator.choice(fragments) * generator.choice([1] * 200 + [700]) for _ in range(1200))
        text = "".join(runs)
        assert reference.encode([text.encode()]).values.tolist() == fast.bare_ids(reference._backend, text)
        whole = aliased._backend.encode(text, add_special_tokens=False)
        ids, offsets = aliased.encode_with_offsets(text)
        assert (ids.tolist(), list(map(tuple, offsets.tolist()))) == (whole.ids, whole.offsets)
