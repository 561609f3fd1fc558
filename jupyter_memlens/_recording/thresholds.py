"""Every size and share by which growth is judged, for the investigation and the verdict alike."""

from __future__ import annotations

from jupyter_memlens._units import KB, MB

# Sizes

ALARM = 20 * MB  # steady growth beyond this is a leak; a kernel's own caches stay well below it
NOTABLE = 10 * MB  # worth a finding, or a line of evidence
UNHELD_FLOOR = 8 * MB  # growth with no holder has to be this large already: libraries warm up by a few MB
MOVED = 3 * MB  # more than an ordinary iteration leaves behind, so readings get denser
SUSPICIOUS = 2 * MB  # enough for a loop to be preferred to its neighbours, or a minor one to be looked at
NOISE = 1 * MB  # what the allocator's rounding and the profiler's own traces come to
MIN_GROWTH_TO_INSPECT = 200 * KB  # the least growth that is worth a look at the variables, or a remark
SMALLEST_SPIKE = 4 * MB  # of an iteration's peak above its start
SMALLEST_HOLDING = 1 * KB  # below this a path has only gained a number or two

# Counts

MIN_ITERATIONS = 8  # fewer cannot tell warm-up from growth by the timeline alone
MIN_ITERATIONS_WITH_PROOF = 4  # where a holder gained in each after the first, or memory ran out

# Shares

A_GOOD_PART = 0.25  # of a growth: what a holder must explain to show in it, and what may stay unexplained
STEADY_PACE = 0.85  # late growth over early growth, where a holder has not slowed
SLOWED_PACE = 0.5  # it still counts where the timeline bears it out
STALLED_PACE = 0.1  # below this it has stopped, whatever the timeline does
HORIZON = 4  # a loop of unknown length is expected to run this many times as long as it has
