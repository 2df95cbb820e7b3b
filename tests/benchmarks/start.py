"""Seconds from starting Python to the first draw of the README's first model, imports included.
The caches are PyTensor's, Numba's and Python's bytecode. An environment that keeps no bytecode
takes about three times as long on the filled ones.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

from tests.benchmarks.tables import print_table

README = Path(__file__).parents[2] / "README.md"
STOP_AT_THE_FIRST_DRAW = """
import functools, os, pymc
pymc.sample = functools.partial(pymc.sample, cores=1, quiet=True, callback=lambda **_: os._exit(0))
"""


def seconds(code, caches):
    start = perf_counter()
    subprocess.run([sys.executable, "-c", code], env=os.environ | caches, check=True)
    return f"{perf_counter() - start:.1f}"


if __name__ == "__main__":
    code = STOP_AT_THE_FIRST_DRAW + re.search("```python(.*?)```", README.read_text(), re.DOTALL)[1]
    with tempfile.TemporaryDirectory() as empty:
        caches = {"PYTENSOR_FLAGS": f"base_compiledir={empty}", "NUMBA_CACHE_DIR": empty}
        caches |= {"PYTHONPYCACHEPREFIX": empty, "PYTHONDONTWRITEBYTECODE": ""}
        runs = {"Empty caches": code, "Filled caches": code, "`import pymc` alone": "import pymc"}
        print_table([{name: seconds(text, caches) for name, text in runs.items()}])
