"""Runs in environments that Python steps."""
