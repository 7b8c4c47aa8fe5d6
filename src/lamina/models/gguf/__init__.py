"""A model as a GGUF file: its key and tensor names, its tokenizer, and exporting. `io/gguf` has the container."""
