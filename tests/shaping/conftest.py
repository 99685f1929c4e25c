import pytest


@pytest.fixture
def tiny_piles(monkeypatch):
    """Make a few hundred documents need several levels of merging."""

    def shrink():
        monkeypatch.setattr("tokenmill.engine.order.piles.FAN_IN", 3)
        monkeypatch.setattr("tokenmill.engine.order.piles._INDEX_STEP", 7)
        monkeypatch.setattr("tokenmill.engine.order.dedup.CAPACITY", 100)
        monkeypatch.setattr("tokenmill.engine.order.sample.CAPACITY", 300)
        monkeypatch.setattr("tokenmill.engine.order.shuffle.CAPACITY", 20_000)
        monkeypatch.setattr("tokenmill.engine.order.shuffle._TOKENS_AT_A_TIME", 500)
        monkeypatch.setattr("tokenmill.engine.order.interleave.CAPACITY", 30_000)

    return shrink
