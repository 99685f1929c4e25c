"""Recipes whose output is on record. Paths are those of inputs.py, and the tokenizer is `bytes` unless named."""

MIX = ["web.jsonl", "books.jsonl", "news.jsonl"]
HELD_OUT = {"validation": 0.1, "test": 0.05}
PAIRS = {"sources": "pairs.de", "target": "pairs.en"}
TARS = {**PAIRS, "format": "nemo-tar", "tokens_in_batch": 1024}
CHAT = {"sources": "chats.jsonl", "chat": True, "tokenizer": "bpe", "format": "arrow"}
BERT = {"tokenizer": "vocab.txt", "lowercase": True}
COLUMNS = {"special_tokens_mask": True, "token_type_ids": True, "position_ids": True}


def case(sources="web.jsonl", **options):
    return {"sources": sources, **options}


def rows(format, pack, **options):
    return case(format=format, pack=pack, **{"seq_len": 128, **options})


FORMATS = {
    "megatron-none": case(),
    "arrow-none": case(format="arrow"),
    "parquet-none": case(format="parquet"),
    "sentences": case(format="sentences"),
    "nanogpt": case(format="nanogpt"),
    "datatrove": case(format="datatrove"),
    "nemo-tar-one-language": case("pairs.en", format="nemo-tar", tokens_in_batch=512),
    **{f"megatron-{pack}": rows("megatron", pack) for pack in ("concat", "chunk")},
    **{
        f"{format}-{pack}": rows(format, pack)
        for format in ("arrow", "parquet", "tfrecord")
        for pack in ("concat", "chunk", "best-fit", "bert")
    },
}

OUTPUT = {
    "file-names": case(files=3, held_out_files=2, name="corpus", **HELD_OUT),
    "file-patterns": case(
        format="sentences",
        files=4,
        flat=True,
        file_pattern="{name}-{n}-of-{count:03d}",
        held_out_pattern="{split}{i}.txt",
        **HELD_OUT,
    ),
    "nanogpt-flat": case(format="nanogpt", flat=True, tokenizer="bpe", **HELD_OUT),
    "arrow-columns": rows("arrow", "best-fit", tokenizer="bpe", torch_format=True, files=2, **COLUMNS, **HELD_OUT),
    "parquet-columns": rows("parquet", "concat", pad=False, files=3, **COLUMNS),
    "arrow-flat-unpadded": rows("arrow", "chunk", pad=False, flat=True, **BERT, **COLUMNS),
    "tfrecord-spare-files": rows("tfrecord", "concat", limit=2, seq_len=512, files=5),
    "bert-wordpiece": rows("tfrecord", "bert", short_rows=0.5, seed=3, files=2, **BERT),
    "bert-roberta-style": rows("arrow", "bert", tokenizer="bpe", double_sep=True, constant_segment_ids=True),
    "split-sentences": case(split_sentences=True, tokenizer="bpe"),
    "framed-sentences": case(split_sentences=True, frame_sentences=True, eos=False, sentence_spaces="none", **BERT),
    "spaces-after": case(split_sentences=True, sentence_spaces="after", language="de"),
    "split-sentences-wordpiece": case(split_sentences=True, eos=False, **BERT),
    "trained-punkt": case("books.jsonl", format="sentences", splitter="punkt", train_punkt=True),
    "wide-megatron": case(tokenizer="wide-bpe"),
    "wide-datatrove": case(tokenizer="wide-bpe", format="datatrove", files=2),
    "wide-tfrecord": rows("tfrecord", "best-fit", tokenizer="wide-bpe"),
}

TOKENIZING = {
    "bare-ids": case(tokenizer="bpe", add_special_tokens=False, eos=False, engine="reference"),
    "bos-and-reversed": case(bos=True, right_to_left=True),
    "chosen-tokens": rows(
        "arrow", "chunk", tokenizer="bpe", eos_token="<|im_end|>", pad_token="<s>", special_tokens="parse"
    ),
}

INPUT = {
    "every-shape": case("shapes", shard_size="4KB"),
    "many-files": case("notes"),
    "two-fields": case("shapes", field=["title", "text"]),
    "two-fields-packed": rows("arrow", "concat", sources="shapes", field=["title", "text"]),
    "sentence-lists": case("lists.jsonl", sentence_lists=True),
    "text-units": case([{"path": "plain.txt", "text_unit": "block"}, {"path": "pairs.en", "text_unit": "line"}]),
    "headless-tsv": case("old.tsv", encoding="cp1252", quoting="none", column_names=["id", "text"]),
    "bad-records": case("bad.jsonl", on_bad_record="skip"),
    "keep-whitespace": case(keep_blank="whitespace"),
    "keep-all-blank": case(keep_blank="all", format="arrow"),
    "char-limits": case(min_chars=80, max_chars=500),
    "truncate-chars": case(truncate_chars=101),
    "limit": case(MIX, limit=110, shard_size="20KB"),
    "limit-streaming": case(limit=30, streaming=True),
    "subsample": case(MIX, subsample=0.3, subsample_seed=5),
    "sample-size": case(MIX, sample_size=50, shard_size="30KB"),
    "keys-of-a-source": case([{"path": "web.jsonl", "limit": 20}, {"path": "books.jsonl", "subsample": 0.2}]),
    "own-train-split": case("splits"),
    "all-splits": case("splits", split="all"),
    "kept-splits": case("splits", keep_splits=True, sample_size=30, held_out_sample_size=8),
}

SHAPING = {
    "held-out": case(MIX, split_seed=9, **HELD_OUT),
    "token-limits": case(min_tokens=60, max_tokens=400),
    "dedup": case(MIX, dedup=True),
    "dedup-kept-splits": case("splits", keep_splits=True, dedup=True),
    "shuffle": case(MIX, shuffle=True),
    "shuffle-seeded": rows("arrow", "best-fit", shuffle=True, seed=11, **HELD_OUT),
    "weights": case(MIX[1:], weight=[3, 1]),
    "epochs": case(MIX[1:], weight=[1, 4], max_epochs=2.5, seed=2),
    "token-budget": case(MIX[1:], token_budget=60_000),
    "weights-and-budget": case(MIX[1:], weight=[1, 2], token_budget=200_000, max_epochs=4, shuffle=True),
    "separate-sources": case(MIX, separate_sources=True, weight=[5, 3, 2], files=2, validation=0.1),
    "separate-budget": case(MIX[1:], separate_sources=True, weight=[1, 1], token_budget=50_000, shuffle=True),
}

TRANSLATION = {
    "tars": case(**TARS, batches_per_tar=20, world_size=2, seed=4, **HELD_OUT),
    "tars-trained": case(**TARS, tokenizer=None, vocab_size=400, max_length_ratio=2.5, dedup=True, files=2),
    "tars-two-models": case(
        **TARS,
        tokenizer=None,
        vocab_size=90,
        target_vocab_size=110,
        shared_tokenizer=False,
        byte_fallback=False,
        normalize=True,
        split_digits=True,
        training_sample=300,
        user_symbol=["Rad"],
        bpe_dropout=0.2,
        target_bpe_dropout=0.1,
        dropout_seed=6,
        target_right_to_left=True,
    ),
    "tars-multilingual": case(
        [
            {"path": "pairs.de", "target": "pairs.en", "language": "de"},
            {"path": "pairs.jsonl", "field": "pair.en", "target": "pair.de", "language": "en"},
        ],
        format="nemo-tar",
        tokenizer=None,
        vocab_size=400,
    ),
    "pairs-megatron": case(**PAIRS, target_tokenizer="bpe", max_tokens=60),
    "pairs-parquet": case("pairs.jsonl", field="pair.de", target="pair.en", format="parquet", shuffle=True),
}

CONVERSATIONS = {
    "chat": case(**CHAT),
    "chat-last-reply": case(**CHAT, train_on="last", seq_len=256, position_ids=True),
    "chat-everything": case(**CHAT, train_on="all", seq_len=256, overlong="truncate", pad=True, pad_to_multiple=8),
    "chat-tagged": case(**CHAT | {"format": "parquet"}, chat_template="tagged.jinja", seq_len=200, pack="none"),
    "chat-shapes": case(**CHAT | {"sources": "other-chats.jsonl"}),
}

CASES = FORMATS | OUTPUT | TOKENIZING | INPUT | SHAPING | TRANSLATION | CONVERSATIONS

SHAPED = {"dedup": True, "shuffle": True, "validation": 0.1}
# These run with small windows and piles, so they cross many borders and take several levels of sorting.
LARGE_CASES = {
    "windows-megatron-none": case(files=3),
    "windows-megatron-concat": rows("megatron", "concat", files=2),
    "windows-split-sentences": case(split_sentences=True),
    "windows-arrow-concat": rows("arrow", "concat", **COLUMNS),
    "windows-arrow-chunk": rows("arrow", "chunk"),
    "windows-parquet-best-fit": rows("parquet", "best-fit", files=2),
    "windows-tfrecord-bert": rows("tfrecord", "bert", files=3),
    "windows-sentences": case(format="sentences", files=3),
    "windows-datatrove": case(format="datatrove", files=2),
    "windows-tars": case(**TARS, batches_per_tar=16),
    "piles-dedup-and-shuffle": case(MIX[:2], shard_size="16KB", **SHAPED),
    "piles-interleave": case(MIX[1:], weight=[1, 2], max_epochs=1.5, format="nanogpt", shard_size="16KB"),
    "piles-mix": rows(
        "arrow", "best-fit", sources=MIX[1:], weight=[2, 1], token_budget=120_000, max_epochs=2, **SHAPED
    ),
    "piles-chat": case(**CHAT, seq_len=512, shard_size="32KB", **SHAPED),
}
