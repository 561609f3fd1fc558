"""Development commands. Each sets up what it needs, and takes nothing for granted but Python 3.10 or newer."""

import argparse
import subprocess
import sys

if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit("jupyter_memlens needs Python 3.10 or newer. Run dev.py with a newer interpreter.")

from scripts import checks, installs, lab, versions

COMMANDS = {
    "lab": lab.main,
    "test": checks.main,
    "long-tests": checks.long_tests,
    "cases": checks.cases,
    "record-cases": checks.record_cases,
    "replay": checks.replay,
    "install-check": installs.main,
    "versions": versions.main,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        commands.add_parser(name, help=command.__doc__, description=command.__doc__)
    options, rest = parser.parse_known_args()
    try:
        COMMANDS[options.command](rest)
    except subprocess.CalledProcessError as error:
        sys.exit(f"Failed with exit status {error.returncode}: {' '.join(map(str, error.cmd))}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
