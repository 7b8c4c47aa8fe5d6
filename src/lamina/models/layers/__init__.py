"""The parts that language models are made of."""
