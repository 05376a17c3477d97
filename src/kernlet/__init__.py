"""Kernlet joins language models to ordinary code."""
