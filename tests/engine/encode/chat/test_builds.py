from itertools import pairwise

import pytest
import torch
from datasets import load_from_disk

from tests.helpers.builds import read_json, stage_counts, write_jsonl
from tests.helpers.chats import conversations, expected, reference, say, template
from tokenmill import TokenmillError

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def labelled(ids, mask):
    return ids, [token if learnt else -100 for token, learnt in zip(ids, mask, strict=True)]


def test_packed_conversations_train_a_model_with_trl(mill, tmp_path):
    from transformers import LlamaConfig, LlamaForCausalLM
    from trl import SFTConfig, SFTTrainer

    records = conversations(60)
    source = write_jsonl(tmp_path / "a.jsonl", [*records, say("Only a question")])
    manifest = mill(source, chat=True, tokenizer=SMOLLM2, format="arrow", pack="best-fit", seq_len=1024)
    rows = load_from_disk(tmp_path / "out")["train"]

    own = reference(SMOLLM2).chat_template
    tagged = own.replace(
        "message['content'] + '<|im_end|>' + '\n'}}",
        "''}}{% if message.role == 'assistant' %}{% generation %}{{ message.content }}<|im_end|>{% endgeneration %}"
        "{% else %}{{ message.content }}<|im_end|>{% endif %}{{ '\n' }}",
    )
    wanted = [labelled(*expected(SMOLLM2, tagged, record)) for record in records]
    assert [ids for ids, _ in wanted] == [expected(SMOLLM2, own, record)[0] for record in records]
    written = []
    for row in rows:
        starts = [sum(row["seq_lengths"][:count]) for count in range(len(row["seq_lengths"]) + 1)]
        written += [(row["input_ids"][a:b], row["labels"][a:b]) for a, b in pairwise(starts)]
    assert sorted(written) == sorted(wanted)
    assert manifest["documents"]["dropped"] == {"nothing_to_learn": 1}
    assert manifest["tokens"]["trained"] == sum(label != -100 for _, labels in wanted for label in labels)

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    settings = SFTConfig(
        tmp_path / "model",
        max_steps=4,
        per_device_train_batch_size=1,
        learning_rate=0.05,
        logging_steps=1,
        padding_free=True,
        max_length=None,
        dataset_kwargs={"skip_prepare_dataset": True},
        use_cpu=True,
        bf16=False,
        report_to="none",
        save_strategy="no",
    )
    model = LlamaForCausalLM(LlamaConfig(vocab_size=49152, **sizes))
    trainer = SFTTrainer(model, settings, train_dataset=rows, processing_class=reference(tmp_path / "out/tokenizer"))
    forward, calls = model.model.forward, []

    def watched(*arguments, **inputs):
        output = forward(*arguments, **inputs)
        if not calls:  # The last conversation of a row must come out as it does alone.
            start = int((inputs["position_ids"][0] == 0).nonzero()[-1])
            alone = forward(inputs["input_ids"][:, start:]).last_hidden_state
            calls.append(start > 0 and torch.allclose(output.last_hidden_state[:, start:], alone, atol=1e-4))
        return output

    model.model.forward = watched
    trainer.train()
    assert calls == [True]
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert len(losses) == 4 and losses[-1] < losses[0]


def test_a_changed_template_file_is_noticed_and_published(mill, tmp_path, tokenizer):
    records, path, out = conversations(10), tmp_path / "t.jinja", tmp_path / "out"
    source = write_jsonl(tmp_path / "a.jsonl", records)
    for name, computed in (("gemma", 1), ("llama", 1), ("llama", 0)):
        path.write_text(template(name), encoding="utf-8")
        mill(source, chat=True, chat_template=path, tokenizer=tokenizer, format="arrow")
        assert stage_counts(out, "tokenize")[0] == computed
        rows = [(row["input_ids"], row["labels"]) for row in load_from_disk(out)["train"]]
        assert rows == [labelled(*expected(tokenizer, template(name, tagged=True), record)) for record in records]
        assert (out / "tokenizer/chat_template.jinja").read_text(encoding="utf-8") == template(name)


def test_copies_in_other_shapes_are_duplicates_and_bad_records_are_named(mill, tmp_path):
    shapes = [say("Q", "A"), {"prompt": "Q", "completion": "A"}, {"messages": [{"role": "bot", "content": "A"}]}]
    source = write_jsonl(tmp_path / "a.jsonl", shapes)
    options = {"chat": True, "tokenizer": SMOLLM2, "format": "parquet", "dedup": True}
    with pytest.raises(TokenmillError, match=r"a\.jsonl, line 3: unknown role 'bot'"):
        mill(source, **options)
    assert mill(source, **options, on_bad_record="skip")["documents"]["dropped"] == {"bad_record": 1, "duplicate": 1}
    assert read_json(tmp_path, "out/rejects.jsonl")["line"] == 3


def test_a_missing_template_stops_the_build_before_any_work(mill, tmp_path, tokenizer):
    (tmp_path / "a.jsonl").write_text("never read\n")
    with pytest.raises(TokenmillError, match="no chat template"):
        mill(tmp_path / "a.jsonl", chat=True, tokenizer=tokenizer, format="arrow")
