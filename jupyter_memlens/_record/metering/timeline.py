"""A bounded series of readings that keeps its spikes."""

from __future__ import annotations

from jupyter_memlens._recording.readings import Row

MOST_ROWS = 400


class BoundedTimeline:
    """Once full, it keeps one row for each stretch of `x`: the last reading, with the highest peaks of them all."""

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self._width = 0.0

    def add(self, row: Row) -> None:
        self._append(self.rows, row)
        while len(self.rows) > MOST_ROWS:
            self._width = max(2 * self._width, 1.5 * (row.x - self.rows[0].x) / MOST_ROWS)
            thinned: list[Row] = []
            for earlier in self.rows:
                self._append(thinned, earlier)
            self.rows = thinned

    def _append(self, rows: list[Row], row: Row) -> None:
        # The first two rows stay: the level before the loop, and the level after its warm-up.
        shares_stretch = len(rows) > 2 and self._width and rows[-1].x // self._width == row.x // self._width
        if shares_stretch or (len(rows) > 1 and rows[-1].x == row.x):
            rows[-1] = _merged(rows[-1], row)
        else:
            rows.append(row)


def _merged(earlier: Row, later: Row) -> Row:
    old = earlier.reading
    new = later.reading
    devices = {name: each._replace(peak=max(each.peak, old.on(name).peak)) for name, each in new.devices.items()}
    return later._replace(reading=new._replace(peak=max(old.peak, new.peak), devices=devices))
