"""Tasks, threads and imports: the plumbing that the other layers stand on."""
