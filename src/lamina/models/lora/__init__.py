"""Low-rank adapters (LoRA), and their files in PEFT's format."""
