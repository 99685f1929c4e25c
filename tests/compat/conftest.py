import pytest
from sentencepiece import SentencePieceTrainer

from tests.helpers.builds import sample_texts


@pytest.fixture(autouse=True)
def _through_prefect(inline_workers):
    """The drop-ins call `tokenmill.build`, which is the real flow."""


@pytest.fixture(scope="session")
def spm_without_pad(tmp_path_factory):
    path = tmp_path_factory.mktemp("spm") / "plain.model"
    with path.open("wb") as file:
        SentencePieceTrainer.train(
            sentence_iterator=iter(sample_texts(100)),
            model_writer=file,
            vocab_size=300,
            model_type="bpe",
            minloglevel=2,
        )
    return path
