"""The layers that the architectures share: attention, MLPs, experts, RoPE and the encoder block."""
