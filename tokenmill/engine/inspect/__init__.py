"""Looking into a finished folder. Needs no cache and no server, and works wherever the folder was moved."""
