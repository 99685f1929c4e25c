"""What every layer shares: arrays, the ledger, errors, checksums, and steps with their runner."""
