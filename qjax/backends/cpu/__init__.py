"""The CPU back end. Every trick for XLA's CPU compiler is here, and serves users' code too."""
