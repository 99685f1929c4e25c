"""One small job for each way of packing and writing."""

from tests.helpers.builds import GPT2, sample_texts, write_jsonl

BERT = "google-bert/bert-base-cased"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
JOBS = {
    "megatron": {"tokenizer": GPT2, "files": 2},
    "megatron by sentence": {"split_sentences": True},
    "two fields": {"field": ["text", "other"]},
    "arrow concat": {"format": "arrow", "seq_len": 256},
    "parquet best-fit": {"format": "parquet", "seq_len": 512, "pack": "best-fit"},
    "arrow chunk": {"format": "arrow", "seq_len": 128, "pack": "chunk"},
    "tfrecord": {"format": "tfrecord", "seq_len": 128, "tokenizer": BERT},
    "pairs": {"format": "nemo-tar", "target": "other", "target_tokenizer": BERT},
    "sentences": {"format": "sentences"},
    "nanogpt": {"format": "nanogpt"},
    "datatrove": {"format": "datatrove"},
    "chat": {"format": "arrow", "chat": True, "tokenizer": SMOL, "seq_len": 2048},
}


def write_input(path, name, count=120, seed=0):
    texts = sample_texts(count, seed)
    if name == "chat":
        turns = ([{"role": "user", "content": text[:60]}, {"role": "assistant", "content": text}] for text in texts)
        return write_jsonl(path, [{"messages": messages} for messages in turns])
    return write_jsonl(path, [{"text": text, "other": text[::-1][:80]} for text in texts])
