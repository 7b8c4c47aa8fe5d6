"""The libraries that come with Lamina's extras, imported when they are first needed."""

from importlib import import_module
from types import ModuleType

_PACKAGES = {"PIL": "pillow"}


def how_to_install(extra: str) -> str:
    return f'Lamina\'s `{extra}` extra: run `pip install ".[{extra}]"` in a checkout of Lamina'


def require(module_name: str, extra: str) -> ModuleType:
    """Import a module of an extra, or say how to install it."""
    library = module_name.partition(".")[0]
    try:
        module = import_module(module_name)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != library:
            raise
        raise ModuleNotFoundError(
            f"this needs {_PACKAGES.get(library, library)}, which comes with {how_to_install(extra)}", name=library
        ) from None
    if module_name == "tokenizers" and not module.__version__.startswith("0."):
        raise ImportError(f'tokenizers {module.__version__} has another API: run `pip install "tokenizers<1"`')
    return module
