"""What `import torch` finds under `lamina run`. It sets the alias up, and gives way to the alias's own `torch`."""

import importlib
import sys

import lamina

del sys.modules["torch"]
lamina.alias_torch()
importlib.import_module("torch")
