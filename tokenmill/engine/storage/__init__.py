"""What lasts between runs: the token store, its cache, the output folder's records, locks and buckets."""
