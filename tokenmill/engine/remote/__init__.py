"""Output and cache in object storage. The engine works in a local folder that stands in for each."""
