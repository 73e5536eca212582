"""How runs execute: on a CPU, on an accelerator, or around environments in Python."""
