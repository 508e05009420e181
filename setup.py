"""Install the start-up hook and the .mim directory, which pyproject.toml cannot declare."""

from pathlib import Path

from setuptools import Distribution, find_packages, setup

# isort: split
from distutils.command.install_data import install_data  # setuptools supplies it

STARTUP = [
    'mmgeoshift/compat/_mmgeoshift_finder.py',
    'mmgeoshift/compat/mmgeoshift_finder.pth',
    'mmgeoshift/compat/mmgeoshift_finder.start',
]
TOOLS = ['tools/train.py', 'tools/test.py']
INDEX = ('mmgeoshift/.mim', ['model-index.yml'])
CONFIGS = [(f'mmgeoshift/.mim/{p.parent}', [str(p)]) for p in Path('configs').rglob('*.py')]


class InstallInSitePackages(install_data):
    """Put data files where Python and mim look for them, in editable installs too."""

    def finalize_options(self) -> None:
        self.set_undefined_options('install', ('install_lib', 'install_dir'))
        super().finalize_options()

    def run(self) -> None:
        if self.distribution.get_command_obj('build_py').editable_mode:
            # Copies would go stale as the checkout changes.
            self.data_files = [entry for entry in self.data_files if entry not in CONFIGS]
        super().run()


class DistributionWithData(Distribution):
    # An editable build skips data files without this method, which setuptools lacks.
    has_data = Distribution.has_data_files


setup(
    distclass=DistributionWithData,
    packages=find_packages(include=['mmgeoshift*']),
    # Makes an editable install a plain path entry, which takes precedence over the .mim copy.
    package_dir={'': '.'},
    data_files=[('', STARTUP), ('mmgeoshift/.mim/tools', TOOLS), INDEX, *CONFIGS],
    cmdclass={'install_data': InstallInSitePackages},
)
