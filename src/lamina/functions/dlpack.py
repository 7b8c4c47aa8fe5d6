"""DLPack."""
