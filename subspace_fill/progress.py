"""A progress bar for long operations. It is shown on a terminal and in a notebook only."""

import sys
from collections.abc import Iterable, Iterator
from threading import Lock

lazy from tqdm import tqdm

_DELAY_SECONDS = 1.5
_bar_lock = Lock()  # A notebook cannot move its cursor up, so a second bar would leave a trail of lines.


def track_progress[Item](items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Yield `items`, with a progress bar labelled `description`."""
    in_notebook = "ipykernel" in sys.modules
    if not (in_notebook or (sys.stderr and sys.stderr.isatty())) or not _bar_lock.acquire(blocking=False):
        yield from items
        return
    try:
        stream = sys.stdout if in_notebook else sys.stderr  # A notebook shows standard error as a warning.
        yield from tqdm(items, desc=description, total=total, leave=False, file=stream, delay=_DELAY_SECONDS)
    finally:
        _bar_lock.release()
