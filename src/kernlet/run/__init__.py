"""A run: who it is for, what it may spend, and the journal from which it goes on after a pause."""
