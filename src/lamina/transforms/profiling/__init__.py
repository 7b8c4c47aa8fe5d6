"""Looking into a run: `profile` and `explain`."""
