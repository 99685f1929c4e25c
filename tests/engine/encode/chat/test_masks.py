from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers.chats import (
    STYLES,
    TEMPLATES,
    Chat,
    conversations,
    expected,
    reference,
    say,
    template,
    trained_texts,
)
from tokenmill import TokenmillError
from tokenmill.engine.encode.chat.controls import Controls


@pytest.mark.parametrize("tagged", [False, True], ids=["untagged", "tagged"])
@pytest.mark.parametrize("name", TEMPLATES)
@pytest.mark.parametrize("style", STYLES)
def test_ids_and_masks_equal_those_of_transformers_with_tags(tmp_path, tokenizer_in, style, name, tagged):
    folder, records = tokenizer_in(style), conversations(40)
    rows = Chat(tmp_path, folder, template(name, tagged=tagged)).rows(records)
    assert rows == [expected(folder, template(name, tagged=True), record) for record in records]


@pytest.mark.parametrize("style", STYLES)
def test_any_text_gets_the_mask_of_transformers(tmp_path, tokenizer_in, style):
    folder = tokenizer_in(style)
    # Its tags begin and end in the middle of words and of runs of spaces.
    source = (
        "{% for m in messages %}{% if m.role == 'user' %}{{ m.content }}"
        "{% else %}{% generation %}{{ m.content }}{% endgeneration %}{% endif %}{% endfor %}"
    )
    chat = Chat(tmp_path, folder, source)
    texts = st.lists(st.sampled_from([" ", "\n", "th", "e", "é", "▁", "😀", "ing", "<think>"]), min_size=1).map("".join)

    @given(st.lists(texts, min_size=2, max_size=6))
    @settings(max_examples=150)
    def check(texts):
        assert chat.rows([say(*texts)]) == [expected(folder, source, say(*texts))]

    check()


@pytest.mark.parametrize("style", ["byte-level", "metaspace"])
def test_ordinary_conversations_need_no_second_encoding(tmp_path, tokenizer_in, style, monkeypatch):
    monkeypatch.delattr(Controls, "encode")
    assert len(Chat(tmp_path, tokenizer_in(style), template("llama")).rows(conversations(40))) == 40


@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "FacebookAI/roberta-base"])
def test_tokenizers_that_change_the_text_or_trim_offsets(tmp_path, name):
    source = (
        "{% for m in messages %}{{ m.role }}: {% if m.role == 'user' %}{{ m.content }}{{ sep_token }}"
        "{% else %}{% generation %}{{ m.content }} {% endgeneration %}Over{{ sep_token }}{% endif %}{% endfor %}"
    )
    records = [say("Où  est-il?", "ÇA va.  ", "Oui", "Très bien")]
    assert Chat(tmp_path, name, source).rows(records) == [expected(name, source, records[0])]


@pytest.mark.parametrize("tagged", [False, True])
@pytest.mark.parametrize(
    ("train_on", "trained"),
    [
        ("assistant", ["A1<|im_end|>", "<think>\n\n</think>\n\nA2<|im_end|>"]),
        ("last", ["<think>\n\n</think>\n\nA2<|im_end|>"]),
    ],
)
def test_train_on_replies(tmp_path, tokenizer, tagged, train_on, trained):
    [row] = Chat(tmp_path, tokenizer, template("qwen", tagged=tagged), train_on=train_on).rows(
        [say("Q1", "A1", "Q2", "A2")]
    )
    assert trained_texts(tokenizer, *row) == trained


def test_train_on_all_needs_no_replies(tmp_path, tokenizer):
    chat = Chat(tmp_path, tokenizer, "{{ messages | map(attribute='content') | reverse | join(' ') }}", train_on="all")
    units = chat.units([say("only a question")])
    assert units.mask.all() and not units.dropped["nothing_to_learn"].any()


def test_one_bos_and_no_added_eos(tmp_path, tokenizer):
    [(ids, _)] = Chat(tmp_path, tokenizer, template("mistral")).rows([say("Q", "A")])
    assert reference(tokenizer).decode(ids) == "<s>[INST] Q [/INST] A</s>"


def test_a_default_system_prompt_before_an_opening_reply_is_not_trained(tmp_path, tokenizer):
    [row] = Chat(tmp_path, tokenizer, template("chatml")).rows([{"messages": [{"role": "assistant", "content": "Hi"}]}])
    assert trained_texts(tokenizer, *row) == ["Hi<|im_end|>"]


def test_a_template_that_insists_on_a_system_prompt(tmp_path, tokenizer):
    source = "{{ raise_exception('No system prompt') if messages[0].role != 'system' }}" + template("chatml")
    [row] = Chat(tmp_path, tokenizer, source).rows([say("Q", "A") | {"system": "S"}])
    assert trained_texts(tokenizer, *row) == ["A<|im_end|>"]


def test_a_reply_that_the_next_header_ends(tmp_path, tokenizer):
    source = (
        "{% for m in messages %}{{ '[INST]' if m.role == 'user' else '[/INST]' }}{{ m.content }}{% endfor %}"
        "{{ '[/INST]' if add_generation_prompt }}"
    )
    [row] = Chat(tmp_path, tokenizer, source).rows([say("Q1", "A1", "Q2", "A2")])
    assert trained_texts(tokenizer, *row) == ["A1[INST]", "A2"]


@pytest.mark.parametrize(("name", "replies"), [("chatml", 1), ("llama", 2)])
def test_a_call_that_the_template_omits_does_not_teach_silence(tmp_path, tokenizer, name, replies):
    record = say("Q", "A")
    calling = {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "f", "arguments": {}}}]}
    record["messages"][1:1] = [calling, {"role": "tool", "content": "R"}]
    [row] = Chat(tmp_path, tokenizer, template(name)).rows([record])
    assert len(trained_texts(tokenizer, *row)) == replies


def test_conversations_with_nothing_to_learn_are_marked(tmp_path, tokenizer):
    units = Chat(tmp_path, tokenizer, template("chatml")).units([say("Q"), say("Q", " "), say(), say("Q", "A")])
    assert units.dropped["nothing_to_learn"].tolist() == [True, True, False, False]
    assert units.dropped["empty"].tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "no chat template.*--chat-template"),
        ("{{ messages | map(attribute='content') | reverse | join(' ') }}", "replies cannot be found"),
        ("{% for m in messages %}{{ m.content }}{% endfor %}{% generation %}x{% endgeneration %}", "do not enclose"),
        ("{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}", "leaves out"),
        ("one\n{% for m in messages %}", "Line 2 .* not Jinja"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
    ],
)
def test_unusable_templates_are_refused(tmp_path, tokenizer, source, message):
    with pytest.raises(TokenmillError, match=message):
        Chat(tmp_path, tokenizer, source)


def test_a_template_that_puts_results_inside_replies_takes_only_conversations_without_tools(tmp_path, tokenizer):
    source = (
        "{% for m in messages if m.role != 'tool' %}{{ m.role }}: {{ m.content }}{% if m.tool_calls %}"
        "{{ messages | selectattr('role', 'eq', 'tool') | map(attribute='content') | join }}"
        "{% endif %}[INST]{% endfor %}"
    )
    units = Chat(tmp_path, tokenizer, source).units(conversations(4))
    assert list(units.bad) == [2] and "generation tags" in units.bad[2]


def test_the_date_is_fixed_for_a_build(tmp_path, tokenizer):
    source = "{{ strftime_now('%d %b %Y') }}" + template("chatml")
    assert Chat(tmp_path, tokenizer, source).job.recipe.chat_date == date.today()
    assert Chat(tmp_path, tokenizer, template("chatml")).job.recipe.chat_date is None
    [(ids, _)] = Chat(tmp_path, tokenizer, source, chat_date="2024-07-26").rows([say("Q", "A")])
    assert reference(tokenizer).decode(ids).startswith("26 Jul 2024<|im_start|>")


def test_a_template_file_with_a_byte_order_mark_and_crlf(tmp_path, tokenizer):
    saved = "\ufeff" + template("gemma").replace("\n", "\r\n")
    records = conversations(5)
    assert Chat(tmp_path, tokenizer, saved).rows(records) == Chat(tmp_path, tokenizer, template("gemma")).rows(records)


def test_a_tokenizer_with_a_template_for_tools(tmp_path, tokenizer):
    from transformers import AutoTokenizer

    both = AutoTokenizer.from_pretrained(tokenizer)
    both.chat_template = {"default": template("chatml", tagged=True), "tool_use": template("llama", tagged=True)}
    both.save_pretrained(tmp_path / "both")
    records = conversations(8)
    assert Chat(tmp_path, tmp_path / "both").rows(records) == [expected(tmp_path / "both", None, r) for r in records]
