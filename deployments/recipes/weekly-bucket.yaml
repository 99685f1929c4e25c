# From one bucket to another, on a worker that keeps nothing between runs.
sources: ["s3://my-corpus/web/*.jsonl.zst"]
tokenizer: HuggingFaceTB/SmolLM2-135M
out: s3://my-tokens/web
cache-dir: s3://my-tokens/cache

format: parquet
pack: best-fit
seq-len: 2048
dedup: true
shuffle: true
validation: 0.001

# Each variable is set from the Secret block of that name, for the length of the run.
secret:
  - AWS_ACCESS_KEY_ID=bucket-key-id
  - AWS_SECRET_ACCESS_KEY=bucket-key
