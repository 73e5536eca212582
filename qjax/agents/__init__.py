"""Agents: settings, and pure functions that act and learn."""
