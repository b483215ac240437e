"""A progress bar on stderr, if that is a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(unit: str = "B") -> Iterator[Callable[[str, int, int], None]]:
    """Takes a stage's name, and how many of how many it has done: 0 of 0 if it cannot say."""
    from tqdm import tqdm  # Slow to import, and most commands have no bar.

    current = None
    with tqdm(unit=unit, unit_scale=True, disable=None, leave=False, dynamic_ncols=True) as bar:

        def advance(stage: str, done: int, total: int) -> None:
            nonlocal current
            if stage != current:
                current = stage
                bar.set_description(stage, refresh=False)
                bar.bar_format = None if total else "{desc}{elapsed}"
                bar.reset(total)
            bar.update(done - bar.n)

        yield advance
