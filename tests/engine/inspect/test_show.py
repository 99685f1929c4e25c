import pytest

from tests.helpers.builds import GPT2, write_jsonl
from tests.helpers.output_kinds import BERT, JOBS
from tokenmill.engine.core.errors import TokenmillError


def test_a_row_shows_borders_special_tokens_padding_and_places(mill, cli, tmp_path, out):
    source = tmp_path / "a.jsonl"
    source.write_text('{"text": "first text"}\n\n{"text": "é <eos>"}\n')
    mill(source, format="arrow", seq_len=8)
    assert cli("show", out, 1).output.splitlines()[2:] == [
        f"── {source}, line 1, from its token 8: 3 tokens at 0",
        "xt⟦<eos>⟧",
        "",
        f"── {source}, line 3: 5 tokens at 3",
        "é <e",
    ]
    assert cli("show", out, 2).output.endswith("os>⟦<eos>⟧⟦padding × 4⟧\n")
    with pytest.raises(TokenmillError, match="rows 0 to 2"):
        cli("show", out, 3)
    with pytest.raises(TokenmillError, match="no test split"):
        cli("show", out, 0, "--split", "test")


@pytest.mark.parametrize(
    ("tokenizer", "shown"),
    [(GPT2, "Héllo <|endoftext|> you⟦<|endoftext|>⟧"), (BERT, "⟦[CLS]⟧ Héllo < | endoftext | > you⟦[SEP]⟧")],
)
def test_a_control_string_that_stayed_text_is_not_marked(mill, cli, tmp_path, out, tokenizer, shown):
    mill(write_jsonl(tmp_path / "a.jsonl", ["Héllo <|endoftext|> you"]), tokenizer=tokenizer, special_tokens="text")
    assert cli("show", out, 0).output.splitlines()[-1] == shown


def test_the_summary_and_held_out_rows(mill, cli, corpus, out):
    manifest = mill(corpus, test=0.2)
    summary = cli("show", out, "--json").json
    assert summary["documents"] == manifest["documents"]
    assert summary["splits"]["test"]["rows"] == manifest["splits"]["test"]["rows"]
    assert f"{manifest['tokens']['written']:,} tokens" in cli("show", out).output
    assert cli("show", out, 0, "--split", "test", "--json").json["file"].startswith("test/")


def test_text_cannot_steer_the_terminal(mill, cli, tmp_path, out):
    mill(write_jsonl(tmp_path / "\x1b[2Ja.jsonl", ["\x1b]0;title\x07 \x9b31m\rover"]))
    for arguments in [(0, "--color"), (0, "--json"), (), ("--json",)]:
        printed = cli("show", out, *arguments).output
        assert not any(danger in printed for danger in ("\x1b]", "\x1b[2J", "\x07", "\x9b", "\r"))


def test_trained_tokens_stand_out(mill, cli, tmp_path, out):
    turns = [{"role": "user", "content": "Question?"}, {"role": "assistant", "content": "Answer."}]
    mill(write_jsonl(tmp_path / "a.jsonl", [{"messages": turns}]), **JOBS["chat"])
    assert "assistant\n⟪Answer.⟦<|im_end|>⟧⟫" in cli("show", out, 0).output
    coloured = cli("show", out, 0, "--color").output
    assert "\x1b[32m" in coloured.partition("Question?")[2].partition("Answer.")[0]
    assert "\x1b[32m" not in coloured.partition("Question?")[0]
