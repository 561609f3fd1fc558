"""For `dev.py record-cases`: saves the recording of each case whose name contains an argument, or of all."""

import gzip
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from support.cases import Case, case_names, recording_path


def save(name):
    _, recording, _ = Case.named(name).record()
    recording_path(name).write_bytes(gzip.compress(recording.encode(), mtime=0))
    print(name, flush=True)


if __name__ == "__main__":
    wanted = [name for name in case_names() if any(part in name for part in sys.argv[1:] or [""])]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(save, wanted))
