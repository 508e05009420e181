"""Import hooks for what must be patched before a config's ``custom_imports`` is read.

A copy of this file is installed at the top of site-packages, and Python calls ``install`` at
start-up. It imports nothing until a program needs ``mmcv._ext`` or names a shipped config.
"""

import sys

TYPE_CHECKING = False  # Importing typing would slow every start of Python.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any


def restore_find_loader() -> None:
    """Restore ``pkgutil.find_loader``, which Python 3.14 removed and mmengine's Runner calls."""
    import pkgutil
    from importlib.util import find_spec

    vars(pkgutil).setdefault('find_loader', lambda name: getattr(find_spec(name), 'loader', None))


class MMCVExtFinder:
    """Supply ``mmcv._ext``, which mmcv-lite lacks and mmdet's entry points import."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """Return the spec of compat/mmcv_ext.py for ``mmcv._ext``, otherwise None."""
        if name != 'mmcv._ext':
            return None
        from importlib.util import find_spec, spec_from_file_location
        from pathlib import Path

        package = find_spec('mmgeoshift')
        if package is None or package.origin is None:
            return None
        restore_find_loader()
        # By path: importing mmgeoshift would import the half-loaded mmcv.ops again.
        return spec_from_file_location(name, Path(package.origin).parent / 'compat' / 'mmcv_ext.py')


def _patch_config(module: Any) -> None:
    """Resolve ``mmgeoshift::`` in ``_base_``, and ``mmgeoshift.configs`` in ``read_base``.

    mmengine accepts ``package::`` only for a fixed list of packages, and ``read_base`` rejects
    files that have a ``_base_``. Either form imports mmgeoshift, which registers its components.
    """
    config = module.Config
    get_cfg_path, parse_lazy_import = config._get_cfg_path, config._parse_lazy_import
    get_installed_path = module.get_installed_path
    shipped_roots: set[str] = set()

    def resolve_base(cfg_path: str, filename: str) -> tuple[str, str | None]:
        if not cfg_path.startswith('mmgeoshift::'):
            return get_cfg_path(cfg_path, filename)
        from mmgeoshift import config_path

        # No scope: the components are in mmdet's registries.
        return config_path(cfg_path.removeprefix('mmgeoshift::')), None

    def resolve_package(package: str) -> str:
        if package != 'mmgeoshift':
            return get_installed_path(package)
        from mmgeoshift.utils.paths import CONFIG_ROOT

        shipped_roots.add(module.osp.join(CONFIG_ROOT, ''))
        return str(CONFIG_ROOT.parent)

    def parse_config(filename: str) -> tuple[Any, set[str]]:
        if not filename.startswith(tuple(shipped_roots)):
            return parse_lazy_import(filename)
        return module.ConfigDict(config._file2dict(filename)[0]), set()

    config._get_cfg_path = staticmethod(resolve_base)
    config._parse_lazy_import = staticmethod(parse_config)
    module.get_installed_path = resolve_package
    # For each `package::` base, mmengine first parses a hundred metafiles, and then never finds
    # the config: it looks up the name without its suffix.
    module._get_external_cfg_path = module._get_external_cfg_base_path


def _patch_mim_cli(module: Any) -> None:
    """Resolve a ``package::`` argument, which mim would search for by base name in one package.

    Also handle ``mim download mmgeoshift``, for which mim requires published weights.
    mim executes each command's source file anew, so the command modules cannot be patched.
    """
    get_command = module.MIM.get_command

    def resolve_argument(context: object, parameter: object, config: str) -> str:
        if not config.startswith(('mmdet::', 'mmgeoshift::')):
            return config
        from mmgeoshift import GeoShiftError
        from mmgeoshift.utils.config_utils import resolve_config_path

        try:
            return str(resolve_config_path(config))
        except GeoShiftError as error:
            sys.exit(f'error: {error}')

    def download(callback: Any, **options: Any) -> None:
        if options['package'] != 'mmgeoshift':
            return callback(**options)
        from mim.utils import DEFAULT_CACHE_DIR

        from mmgeoshift import GeoShiftError
        from mmgeoshift.compat.mim_download import save_shipped_configs

        try:
            paths = save_shipped_configs(
                options['configs'], options['dest_root'] or DEFAULT_CACHE_DIR
            )
        except GeoShiftError as error:
            sys.exit(f'error: {error}')
        print(*(f'Wrote {path}' for path in paths), sep='\n')
        print('mmgeoshift publishes no weights. Train with: mim train mmgeoshift CONFIG')

    def get_patched_command(self: Any, context: object, name: str) -> Any:
        command = get_command(self, context, name)
        if command is not None and command.name in ('train', 'test'):
            [argument] = [parameter for parameter in command.params if parameter.name == 'config']
            argument.callback = resolve_argument
        if command is not None and command.name == 'download':
            callback = command.callback
            command.callback = lambda **options: download(callback, **options)
        return command

    module.MIM.get_command = get_patched_command


_PATCHES = {'mmengine.config.config': _patch_config, 'mim.cli': _patch_mim_cli}


class PatchFinder:
    """Patch each module of ``_PATCHES`` as soon as it has been executed."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        """Return the module's ordinary spec, with a loader that also applies the patch."""
        if name not in _PATCHES:
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path)
        if spec is not None:
            exec_module = spec.loader.exec_module

            def exec_and_patch(module: Any) -> None:
                exec_module(module)
                _PATCHES[name](module)

            spec.loader.exec_module = exec_and_patch
        return spec


def install() -> None:
    """Add the finders, and patch the modules that are already imported, once per process."""
    # By name: the copy in site-packages and this module define separate classes.
    if any(getattr(finder, '__name__', '') == 'MMCVExtFinder' for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, PatchFinder)
    sys.meta_path.append(MMCVExtFinder)  # Last, so that a compiled mmcv is found first.
    for name in _PATCHES.keys() & sys.modules.keys():
        _PATCHES[name](sys.modules[name])
