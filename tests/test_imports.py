"""The dependency rules of docs/architecture.md, checked on the source's syntax trees."""

import ast
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
# From the top. A subpackage may import its own layer and those below.
LAYERS = (
    ('apis',),
    ('adaptation', 'ptl'),
    ('inference', 'evaluation', 'engine', 'visualization'),
    ('models', 'datasets'),
    ('structures', 'geometry', 'utils', 'compat', 'version'),
)
DEPTHS = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


def list_imports(directory):
    """Return (file, imported name as a list of parts) for each import below ``directory``."""
    imports = []
    for path in (ROOT / directory).rglob('*.py'):
        file = path.relative_to(ROOT)
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imports += [(file, alias.name.split('.')) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                name = '.' * node.level + (node.module or '')
                parts = resolve_name(name, '.'.join(file.parent.parts)).split('.')
                imports += [(file, [*parts, alias.name]) for alias in node.names]
    assert imports
    return imports


def find_imports(directory, is_forbidden):
    imports = list_imports(directory)
    return [f'{file}: {".".join(name)}' for file, name in imports if is_forbidden(file, name)]


def test_subpackages_import_no_higher_layer():
    def is_upward(file, name):
        # The finder is also installed outside the package, and imports it on demand.
        if name[0] != 'mmgeoshift' or len(file.parts) == 2 or file.stem == '_mmgeoshift_finder':
            return name[0] in ('mmgeoshift_cli', 'tools', 'tests')
        # The root package imports every layer, so its names rank above them all.
        return DEPTHS.get(name[1] if name[1:] else '', -1) < DEPTHS[file.parts[1]]

    assert find_imports('mmgeoshift', is_upward) == []


def test_ptl_does_not_import_adaptation():
    assert find_imports('mmgeoshift/ptl', lambda _, name: 'adaptation' in name[:2]) == []


def test_geometry_imports_no_openmmlab_package():
    packages = ('mmcv', 'mmdet', 'mmengine')
    assert find_imports('mmgeoshift/geometry', lambda _, name: name[0] in packages) == []


def test_apis_parse_no_arguments():
    assert find_imports('mmgeoshift/apis', lambda _, name: name[0] in ('argparse', 'typer')) == []


def test_tests_import_no_test_module_or_conftest():
    def is_test_module(_, name):
        return name[0] == 'tests' and any(part.startswith(('test_', 'conftest')) for part in name)

    assert find_imports('tests', is_test_module) == []
