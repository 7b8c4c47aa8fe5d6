"""Low-rank adapters (LoRA), and their files in PEFT's format."""

from lamina.models.lora.layers import LoRALinear as LoRALinear  # the name under which pickles know it
