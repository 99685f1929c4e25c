import functools

import pytest

from tests.helpers.chats import make_tokenizer


@pytest.fixture(scope="session")
def tokenizer_in(tmp_path_factory):
    """The folder of a small tokenizer in one of `STYLES`, with no template."""
    return functools.cache(lambda style: make_tokenizer(style, tmp_path_factory.mktemp(style)))


@pytest.fixture
def tokenizer(tokenizer_in):
    return tokenizer_in("byte-level")
