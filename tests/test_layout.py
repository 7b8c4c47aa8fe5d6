"""The tree's rules that `import-linter` does not hold."""

import ast
import graphlib
import runpy
from collections import Counter
from pathlib import Path

import pytest

from lamina.core.primitive import PRIMITIVES, Primitive

SOURCE = Path(__file__).parents[1] / "src"
FILES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in SOURCE.glob("lamina/**/*.py")
}
RULES = ("jvp_rule", "transpose_rule", "batching_rule", "choosing_rule")


def imported_by(node):
    """The modules that some code imports when it runs, at once or inside a function."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import):
            yield from (alias.name for alias in child.names)
        elif isinstance(child, ast.ImportFrom):
            paths = [f"{child.module}.{alias.name}" for alias in child.names]
            yield from (path if path in FILES else child.module for path in paths)
        elif not (isinstance(child, ast.If) and ast.unparse(child.test).endswith("TYPE_CHECKING")):
            yield from imported_by(child)


def test_no_modules_import_each_other_in_a_circle():
    graph = {name: set(imported_by(ast.parse(path.read_bytes()))) - {name} for name, path in FILES.items()}
    assert FILES.keys() <= set(graphlib.TopologicalSorter(graph).static_order())


def test_no_folder_is_crowded():
    sizes = Counter(path.parent for path in FILES.values() if path.stem != "__init__")
    assert {folder: size for folder, size in sizes.items() if size > 21} == {}


@pytest.mark.parametrize("kind", sorted({path.stem for path in SOURCE.glob("lamina/core/primitives/[!_]*.py")}))
def test_a_primitives_rules_are_in_the_file_of_the_same_name(kind, monkeypatch):
    source = ast.parse(FILES[f"lamina.core.primitives.{kind}"].read_bytes())
    imported = {alias.name for node in source.body if isinstance(node, ast.ImportFrom) for alias in node.names}
    members = vars(__import__(f"lamina.core.primitives.{kind}", fromlist=["_"]))
    own = [x for name, x in members.items() if isinstance(x, Primitive) and name not in imported]
    expected = {(x, rule) for x in own for rule in RULES if getattr(x, rule)}
    for primitive in PRIMITIVES.values():
        for rule in RULES:
            monkeypatch.setattr(primitive, rule, None)
    for name, path in FILES.items():
        if name.split(".")[1:4] == ["ops", "rules", kind]:
            runpy.run_path(str(path))
    assert {(x, rule) for x in PRIMITIVES.values() for rule in RULES if getattr(x, rule)} == expected
