import sys

from tests.helpers.processes import ROOT

# The benchmarks are scripts, which import each other by their bare names.
sys.path.append(str(ROOT / 'tools' / 'benchmarks'))
