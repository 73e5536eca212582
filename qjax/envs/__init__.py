"""Environments: built-in worlds, adapters for other libraries, and a checker."""
