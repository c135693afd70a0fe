"""Run by every Python that the tests start. Collecting garbage takes a fifth of a large import."""

import gc

gc.set_threshold(200_000, 20, 20)
