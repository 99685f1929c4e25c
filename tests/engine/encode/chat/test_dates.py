"""A template that prints the date gets the folder's first."""

import shutil
from datetime import date
from types import SimpleNamespace

import pytest
from datasets import load_from_disk

from tests.helpers.builds import data_files, stage_counts, write_jsonl
from tests.helpers.chats import reference, say, template
from tests.helpers.layout import PRIVATE
from tokenmill import Recipe, TokenmillError
from tokenmill.engine.inspect.verify import verify
from tokenmill.engine.pipeline.planning.plan import make_plan


@pytest.fixture
def set_day(monkeypatch):
    def set_to(day):
        calendar = SimpleNamespace(today=lambda: date(2030, 1, day), fromisoformat=date.fromisoformat)
        monkeypatch.setattr("tokenmill.engine.encode.chat.dates.date", calendar)

    return set_to


@pytest.fixture
def options(tmp_path, tokenizer):
    (path := tmp_path / "dated.jinja").write_text("{{ strftime_now('%d %b %Y') }}" + template("chatml"))
    write_jsonl(tmp_path / "in/a.jsonl", [say("Q", "A")])
    return {"chat": True, "chat_template": path, "tokenizer": tokenizer, "format": "arrow", "out": tmp_path / "out"}


def days_in(options):
    rows = load_from_disk(options["out"])["train"]
    return {reference(options["tokenizer"]).decode(row["input_ids"])[:11] for row in rows}


def test_a_later_day_changes_nothing(mill, tmp_path, options, set_day):
    source, out = tmp_path / "in", options["out"]
    set_day(1)
    mill(source, **options)
    first = data_files(out)
    set_day(2)
    assert make_plan(Recipe(sources=source, **options), 1).up_to_date and verify(out).ok
    mill(source, **options)
    assert data_files(out) == first and stage_counts(out, "tokenize")[0] == 0

    shutil.rmtree(out / PRIVATE)  # The manifest alone is enough.
    write_jsonl(source / "b.jsonl", [say("More", "Yes")])
    mill(source, **options)
    assert days_in(options) == {"01 Jan 2030"}
    mill(source, chat_date="2031-02-03", **options)
    assert days_in(options) == {"03 Feb 2031"}


def test_a_failed_build_resumes_on_a_later_day(mill, tmp_path, options, set_day):
    source = tmp_path / "in"
    (source / "b.jsonl").write_text('{"messages": [{"role": "nobody", "content": "A"}]}\n')
    set_day(1)
    with pytest.raises(TokenmillError, match="unknown role"):
        mill(source, **options)
    set_day(2)
    write_jsonl(source / "b.jsonl", [say("More", "Yes")])
    mill(source, **options)
    assert stage_counts(options["out"], "tokenize") == (1, 1) and days_in(options) == {"01 Jan 2030"}
