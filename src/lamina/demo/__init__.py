"""What `lamina demo` runs: a toy GPT, its text and its training."""
