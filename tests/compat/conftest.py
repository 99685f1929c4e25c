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


@pytest.fixture
def punkt(tmp_path, monkeypatch):
    """An English Punkt model, installed where NLTK looks, whose one abbreviation tells it from any other."""
    import nltk
    from nltk.tokenize.punkt import PunktParameters, PunktSentenceTokenizer, save_punkt_params

    parameters = PunktParameters()
    parameters.abbrev_types.add("zq")
    folder = tmp_path / "nltk_data/tokenizers/punkt_tab/english"
    folder.mkdir(parents=True)
    monkeypatch.setenv("NLTK_DATA", str(tmp_path / "nltk_data"))
    monkeypatch.setattr(nltk.data, "path", [str(tmp_path / "nltk_data")])
    save_punkt_params(parameters, str(folder))
    return PunktSentenceTokenizer(parameters)
