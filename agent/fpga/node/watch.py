"""Neither a crash nor somebody else's programming makes an event, so served cards are read, each on its own thread."""

import threading
from collections.abc import Callable

_SECONDS = 5


class Watch:
    def __init__(self, differs: Callable[[str], bool]) -> None:
        self.notify: Callable[[str], object] = lambda address: None  # Called on those threads.
        self._differs = differs
        self._stops: dict[str, threading.Event] = {}

    def keep(self, address: str, *, wanted: bool) -> None:
        if wanted and address not in self._stops:
            self._stops[address] = stop = threading.Event()
            threading.Thread(target=self._run, args=(address, stop), daemon=True).start()
        elif not wanted and address in self._stops:
            self._stops.pop(address).set()

    def close(self) -> None:
        for address in list(self._stops):
            self.keep(address, wanted=False)

    def _run(self, address: str, stop: threading.Event) -> None:
        while not stop.wait(_SECONDS):
            if self._differs(address) and not stop.is_set():
                self.notify(address)
