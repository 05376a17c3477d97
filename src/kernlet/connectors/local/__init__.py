"""Models that run on this machine, with llama.cpp."""
