"""From records to the store's entries: whole texts, sentences and conversations."""
