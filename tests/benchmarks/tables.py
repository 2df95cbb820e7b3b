"""Markdown tables, which the performance page takes as they are."""

import argparse
import logging
import warnings


def print_table(rows):
    """Print dictionaries that have the same keys."""
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    print("\n".join(f"| {' | '.join(map(str, line))} |" for line in lines), end="\n\n", flush=True)


def print_parts(*parts):
    """Run the parts named on the command line, or all. Each yields pairs of measure and result."""
    named = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", choices=named, default=None)
    silence()
    pairs = (pair for name in parser.parse_args().parts or named for pair in named[name]())
    print_table([{"Measure": measure, "Result": result} for measure, result in pairs])


def silence():
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
