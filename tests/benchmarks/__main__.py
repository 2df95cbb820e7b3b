"""Run the benchmarks and write docs/performance.md. Name sections to rewrite only those."""

import argparse
import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "performance.md"
# Each section is a module's docstring, which gives the method, and what the module prints.
SECTIONS = {
    "sweeps": "The cost of a sweep",
    "effective": "Effective draws a second",
    "neural": "A target with no local rule",
}


def section(name, options):
    module = f"{__package__}.{name}"
    one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-m", module, *options]
    output = subprocess.check_output(command, text=True, env=os.environ | one_thread).strip()
    method = importlib.import_module(module).__doc__.strip()
    results = output if output.startswith("|") else f"```text\n{output}\n```"
    return f"{SECTIONS[name]}\n\n{method}\n\n{results}\n"


def store(name, text):
    introduction, *old = re.split("^## ", PAGE.read_text(), flags=re.MULTILINE)
    texts = {part.splitlines()[0]: part.strip() for part in old} | {SECTIONS[name]: text.strip()}
    kept = [f"## {texts[title]}" for title in SECTIONS.values() if title in texts]
    PAGE.write_text("\n\n".join([introduction.strip(), *kept]) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=SECTIONS, default=None)
    for name in parser.parse_args().sections or SECTIONS:
        store(name, section(name, []))
