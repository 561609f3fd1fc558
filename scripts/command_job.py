"""Run by install-check inside a clean environment: does the installed `memlens` command diagnose a script?"""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

SCRIPT = """import sys
kept = []
for step in range(60):
    kept.append(b"x" * (2_000_000 + step))
print(sys.argv)
"""


def check_command() -> dict[str, bool]:
    command = shutil.which("memlens", path=sysconfig.get_path("scripts"))
    if command is None:
        return {"the memlens command is installed": False}
    Path("train.py").write_text(SCRIPT)
    words = ["run", "--fail-on-leak", "--save", "script.json", "train.py", "--save", "its own"]
    run = subprocess.run([command, *words], capture_output=True, text=True)
    if not Path("script.json").exists():
        sys.exit(run.stderr)
    shown = subprocess.run([command, "show", "script.json"], capture_output=True, text=True)
    finding = json.loads(Path("script.json").read_bytes())["findings"][0]
    return {
        "the script gets its own arguments": run.stdout == "['train.py', '--save', 'its own']\n",
        "its leak fails the command": run.returncode == 3,
        "its holder and line are named": (finding["holder"], finding["location"]["line"]) == ("kept[*]", 4),
        "the launcher is not taken for the user's code": finding["calls"] == [],
        "the saved report is shown": "stored at  train.py:4" in shown.stdout,
    }


if __name__ == "__main__":
    results = check_command()
    for claim, holds in results.items():
        print(f"{'ok   ' if holds else 'WRONG'}  {claim}")
    sys.exit(not all(results.values()))
