"""The model families, each with its configuration."""
