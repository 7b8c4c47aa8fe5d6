"""From a name on the Hub, a folder or a file to a model, and back to a folder."""
