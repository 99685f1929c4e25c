"""Small tokenizers, templates and conversations for the chat tests."""

import functools
import random
import re
from dataclasses import replace
from pathlib import Path

from tests.helpers.builds import sample_texts
from tests.helpers.reference_tokenizers import resolve
from tokenmill import Recipe
from tokenmill.engine.encode.units.chat import Conversations
from tokenmill.engine.recipe.job import Folders, Job
from tokenmill.engine.tokenizers.encoder import Encoder

TEMPLATES = ["chatml", "llama", "mistral", "gemma", "qwen", "indexed"]
STYLES = ["byte-level", "metaspace", "prepend"]
SPECIAL = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
SPECIAL += ["<|eom_id|>", "[INST]", "[/INST]", "[TOOL_CALLS]", "[TOOL_RESULTS]", "[/TOOL_RESULTS]", "<end_of_turn>"]
ADDED = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<start_of_turn>"]
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Météo", "parameters": {}}}]


def template(name, *, tagged=False):
    """A template's source. Its comments show where generation tags belong."""
    source = Path(__file__).with_name("chat_templates").joinpath(f"{name}.jinja").read_text(encoding="utf-8")

    def tag(reply):
        enclosed = "{%- generation %}" + reply[1] + "{%- endgeneration %}"
        return "{%- if turn.role == 'assistant' %}" + enclosed + "{%- else %}" + reply[1] + "{%- endif %}"

    return re.sub(r"\{#- reply #\}(.*)\{#- end #\}", tag, source, flags=re.DOTALL) if tagged else source


def make_tokenizer(style, folder):
    from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast

    if style == "byte-level":
        backend = Tokenizer(models.BPE())
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    else:
        backend = Tokenizer(models.BPE(byte_fallback=True))
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        backend.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
        options = {"special_tokens": [f"<0x{byte:02X}>" for byte in range(256)]}
    backend.train_from_iterator(sample_texts(200), trainers.BpeTrainer(vocab_size=900, show_progress=False, **options))
    # Training made added tokens of the byte pieces.
    trained, backend = backend, Tokenizer(backend.model)
    backend.decoder = trained.decoder
    if style == "prepend":
        backend.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        backend.pre_tokenizer = trained.pre_tokenizer
    backend.add_special_tokens(SPECIAL)
    backend.add_tokens([AddedToken(token, normalized=False) for token in ADDED])
    bos = [("<s>", backend.token_to_id("<s>"))]
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=bos)
    PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>").save_pretrained(folder)
    return folder


@functools.cache
def reference(folder):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)


def expected(folder, source, record):
    """The ids and the mask that transformers gives."""
    result = reference(folder).apply_chat_template(
        record["messages"], tools=record.get("tools"), chat_template=source, return_assistant_tokens_mask=True
    )
    return result["input_ids"], result["assistant_masks"]


def say(*texts):
    """A record of alternating turns."""
    return {"messages": [{"role": ["user", "assistant"][at % 2], "content": text} for at, text in enumerate(texts)]}


def conversations(count, seed=0):
    rng = random.Random(seed)
    prose = [text[: rng.randint(20, 300)] for text in sample_texts(50, seed)]
    awkward = [" leading space", "trailing \n", "\n\nblank lines", "naïve 中文 😀", "### Assistant:\nno", "a  b\tc"]
    records = []
    for number in range(count):
        texts = [f"{rng.choice(prose + awkward * 5)}" for _ in range(2 * rng.randint(1, 3))]
        record = say(f"{number}. {texts[0]}", *texts[1:])
        messages = record["messages"]
        if number % 3 == 1:
            messages[-1]["content"] = f"<think>hmm</think>{messages[-1]['content']}"
            messages[1]["reasoning"] = "Let me see."
        if number % 4 == 2:
            call = {"type": "function", "function": {"name": "weather", "arguments": {"city": "Zürich"}}}
            messages[1:1] = [
                {"role": "assistant", "content": "I will look.", "tool_calls": [call]},
                {"role": "tool", "name": "weather", "content": "It rains."},
            ]
            record["tools"] = TOOLS
        if number % 5 == 3:
            messages.insert(0, {"role": "system", "content": "Sé amable."})
        if number % 7 == 4:
            messages.append({"role": "user", "content": "Unanswered"})
        records.append(record)
    return records


class Chat:
    """The chat units of one tokenizer and template, without a flow."""

    def __init__(self, scratch, tokenizer, source=None, **options):
        if source is not None:
            options["chat_template"] = scratch / "template.jinja"
            options["chat_template"].write_text(source, encoding="utf-8")
        options = {"format": "arrow", "engine": "reference", **options}
        recipe = Recipe(sources="chats.jsonl", out=scratch / "out", tokenizer=tokenizer, chat=True, **options)
        job = Job(recipe, Folders.of(recipe))
        self.job = Conversations.prepare(replace(job, tokenizers=resolve(job)))

    def units(self, records):
        encoder = Encoder(self.job.tokenizer, share=1e-6, parse=True)
        return Conversations.of(self.job).encode(encoder, records)

    def rows(self, records):
        """Each record's ids and mask."""
        units = self.units(records)
        assert not units.bad
        bounds = units.ids.offsets.tolist()
        return [
            (units.ids[at].tolist(), units.mask[bounds[at] : bounds[at + 1]].tolist()) for at in range(len(records))
        ]


def trained_texts(folder, ids, mask):
    """The text of each run of trained tokens."""
    runs = re.finditer("1+", "".join(map(str, mask)))
    return [reference(folder).decode(ids[run.start() : run.end()]) for run in runs]
