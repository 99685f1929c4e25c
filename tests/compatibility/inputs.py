"""The cases' input files and tokenizers. They are the same bytes on every machine and under every Python."""

import csv
import gzip
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from tests.helpers.builds import write_jsonl

ENGLISH = (
    "the a mill river grain wheel stone turns grinds carries slowly under over miller flour 1847 it's café 水車 🌾"
)
GERMAN = "die eine Mühle Fluss Korn Rad Stein dreht mahlt trägt langsam unter über Müller Mehl größer"
CONTROLS = ["<s>", "</s>", "<pad>", "<|im_start|>", "<|im_end|>"]
TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TAGGED_TEMPLATE = (
    "{{ bos_token }}{% if tools %}{{ tools | tojson }}{% endif %}{% for turn in messages %}{{ turn.role }}: "
    "{% if turn.role == 'assistant' %}{% generation %}{{ turn.content }}</s>{% endgeneration %}"
    "{% else %}{{ turn.content }}{% endif %} {% endfor %}"
)


class Prose:
    def __init__(self, seed, words=ENGLISH):
        self.words = words.split()
        # Of Random's methods, only this one is promised to stay the same.
        self.random = random.Random(seed).random

    def number(self, low, high):
        return low + int(self.random() * (high - low + 1))

    def sentence(self):
        text = " ".join(self.words[self.number(0, len(self.words) - 1)] for _ in range(self.number(2, 12)))
        return text[0].upper() + text[1:] + "..?!"[self.number(0, 3)]

    def paragraph(self):
        return " ".join(self.sentence() for _ in range(self.number(1, 5)))

    def document(self):
        return "\n\n".join(self.paragraph() for _ in range(self.number(1, 3)))

    def documents(self, count):
        return [self.document() for _ in range(count)]

    def messages(self):
        roles = ["system"] * self.number(0, 1) + ["user", "assistant"] * self.number(1, 3)
        return [{"role": role, "content": self.paragraph()} for role in roles]


def write_all(folder):
    _write_documents(folder)
    _write_shapes(folder)
    _write_pairs(folder)
    _write_chats(folder)
    _write_tokenizers(folder)


def _write(path, text, encoding="utf-8"):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode(encoding))


def _write_documents(folder):
    prose = Prose(1)
    web = prose.documents(240)
    # The long one spans more than two small windows.
    web[100:100] = [" ".join(prose.documents(280)), "a", "é", "", " \n", "Struck </s> out.", *web[10:20]]
    write_jsonl(folder / "web.jsonl", web)
    write_jsonl(folder / "books.jsonl", [*prose.documents(200), *web[30:45]])
    write_jsonl(folder / "news.jsonl", [prose.paragraph() for _ in range(400)])
    for split, texts in {"train": web[:60], "validation": web[55:70], "test": web[68:80] + web[:3]}.items():
        write_jsonl(folder / "splits" / f"{split}.jsonl", texts)
    for number in range(210):
        _write(folder / "notes" / f"{number}.txt", prose.paragraph() + "\r\n")


def _write_shapes(folder):
    prose = Prose(2)
    records = [{"title": prose.sentence(), "text": prose.document()} for _ in range(40)]
    lines = "".join(json.dumps(record) + "\n" for record in records)
    _write(folder / "shapes/a.json", json.dumps(records[:20], indent=1))
    (folder / "shapes/b.jsonl.gz").write_bytes(gzip.compress(lines.encode(), mtime=0))
    table = pa.Table.from_pylist(records)
    pq.write_table(table, folder / "shapes/c.parquet", row_group_size=7)
    with pa.ipc.new_stream(folder / "shapes/d.arrow", table.schema) as stream:
        stream.write_table(table, max_chunksize=9)
    with (folder / "shapes/e.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([records[0].keys(), *(record.values() for record in records)])
    _write(folder / "bad.jsonl", lines + '{"text": 7}\n{"text": "cut\n' + lines)
    _write(folder / "plain.txt", "\n\n".join(f"{prose.sentence()}\n{prose.sentence()}" for _ in range(40)))
    _write(folder / "old.tsv", "".join(f'{n}\t"{Prose(n, GERMAN).sentence()}\n' for n in range(30)), "cp1252")
    write_jsonl(folder / "lists.jsonl", [{"text": [prose.sentence() for _ in range(1 + n % 4)]} for n in range(40)])


def _write_pairs(folder):
    german, english = Prose(3, GERMAN), Prose(4)
    pairs = [(german.sentence(), english.sentence()) for _ in range(600)]
    pairs[50:50] = [("", "Alone."), (german.document().replace("\n", " ") * 9, "Short."), *pairs[:5]]
    _write(folder / "pairs.de", "".join(f"{source}\n" for source, _ in pairs))
    _write(folder / "pairs.en", "".join(f"{target}\n" for _, target in pairs))
    write_jsonl(folder / "pairs.jsonl", [{"pair": {"de": source, "en": target}} for source, target in pairs[:200]])


def _write_chats(folder):
    prose = Prose(5)
    chats = [{"messages": prose.messages()} for _ in range(150)]
    chats[7]["messages"][-2]["content"] += "<|im_end|>"
    chats[8]["messages"].pop()
    write_jsonl(folder / "chats.jsonl", chats + chats[20:25])
    speakers = {"system": "system", "user": "human", "assistant": "gpt"}
    shared = [[{"from": speakers[m["role"]], "value": m["content"]} for m in prose.messages()] for _ in range(20)]
    prompts = [{"prompt": prose.sentence(), "completion": prose.paragraph()} for _ in range(20)]
    write_jsonl(folder / "other-chats.jsonl", [{"conversations": turns} for turns in shared] + prompts)
    _write(folder / "tagged.jinja", TAGGED_TEMPLATE)


def _write_tokenizers(folder):
    _write_bpe(folder / "bpe", unused=0)
    _write_bpe(folder / "wide-bpe", unused=70_000)
    letters = sorted(set((ENGLISH + ".?!").replace(" ", "")) - set("🌾"))
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
    _write(folder / "vocab.txt", "\n".join([*pieces, "the", "mill", "##er", "grain", "river", "stone"]) + "\n")


def _write_bpe(folder, unused):
    """A byte-level BPE that adds BOS. Its merges spell words from the left, so no trainer's choices are involved."""
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *(f"unused{number}" for number in range(unused))]
    words = [f"Ġ{word}" for word in ENGLISH.split() if word.isalpha() and word.isascii()]
    merges = list(dict.fromkeys((word[:end], word[end]) for word in words for end in range(1, len(word))))
    vocabulary = {piece: number for number, piece in enumerate([*pieces, *map("".join, merges)])}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(CONTROLS)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", len(vocabulary))])
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": TEMPLATE}
    config |= {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
    _write(folder / "tokenizer.json", tokenizer.to_str())
    _write(folder / "tokenizer_config.json", json.dumps(config))
