"""Saved policies as ONNX models, which run without JAX."""
