"""All that depends on the version of CPython or torch: frames, reference counts, events, private torch calls."""
