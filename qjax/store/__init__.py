"""The result folder: its files, its checkpoints and its formats."""
