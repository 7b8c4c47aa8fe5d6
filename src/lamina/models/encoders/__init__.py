"""What the encoders of text and images share: preprocessing, batching, pooling and classification."""
