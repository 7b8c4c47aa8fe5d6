"""The libraries of the `models` extra, imported when they are first needed."""

from importlib import import_module
from types import ModuleType

from lamina.core.errors import how_to_install

_PACKAGES = {"PIL": "pillow"}


def require(module_name: str) -> ModuleType:
    """Import a module of the extra, or say how to install it."""
    library = module_name.partition(".")[0]
    try:
        module = import_module(module_name)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != library:
            raise
        raise ModuleNotFoundError(
            f"this needs {_PACKAGES.get(library, library)}, which comes with {how_to_install('models')}",
            name=library,
        ) from None
    if module_name == "tokenizers" and not module.__version__.startswith("0."):
        raise ImportError(f'tokenizers {module.__version__} has another API: run `pip install "tokenizers<1"`')
    return module
