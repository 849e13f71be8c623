"""Let one process at a time into a folder, also on a shared file system whose ``flock`` is missing or local to each node.

The holder of a lease keeps touching a marker file, as a heartbeat. Another process can take the lease over once the marker has
not changed for ``LEASE_SECONDS``, or at once if the holder ran on the same machine and has ended.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import SoftFileLease, Timeout

MARKER = ".lease"
LEASE_SECONDS = 60.0
HEARTBEAT_SECONDS = 2.0


class BusyError(ValueError):
    """Another process holds the folder."""


class LostLeaseError(OSError):
    """Another process has taken the folder over, so this one must not write to it."""


class Lease:
    """The right to write to a folder.

    :param folder: the folder, which must exist.
    :param marker: the name of the marker file. Leases with different markers are independent of each other.
    """

    def __init__(self, folder: Path, marker: str = MARKER) -> None:
        self.folder = folder
        self.marker = folder / marker
        self._lock = SoftFileLease(self.marker, lease_duration=LEASE_SECONDS, heartbeat_interval=HEARTBEAT_SECONDS)

    def _last_heartbeat(self) -> float | None:
        try:
            return self.marker.stat().st_mtime
        except FileNotFoundError:
            return None

    def is_taken(self) -> bool:
        """Whether a process seems to hold the lease. This does not wait for a heartbeat, so it relies on the clocks."""
        heartbeat = self._last_heartbeat()
        if heartbeat is None or time.time() - heartbeat > LEASE_SECONDS:
            return False
        try:
            with self._lock.acquire(timeout=0):  # succeeds if the holder was on this machine, and has ended
                return False
        except OSError:  # a Timeout, or a folder that this user may only read
            return True

    @contextmanager
    def held(self, *, in_turn: bool = False) -> Iterator[None]:
        """Hold the lease within a ``with`` block.

        If another process has it, watch its marker until a heartbeat shows that it is alive, or until its lease runs out.

        :param in_turn: wait for a holder that is alive too, and do not raise.
        :raises BusyError: if the holder is alive.
        """
        heartbeat = self._last_heartbeat()
        unchanged_since = time.monotonic()
        has_told_user = False
        while not self._lock.is_locked:
            try:
                self._lock.acquire(timeout=1.5 * HEARTBEAT_SECONDS)  # long enough to see a living holder's next heartbeat
            except Timeout:
                latest = self._last_heartbeat()
                if latest != heartbeat:
                    if not in_turn:
                        raise BusyError(f"Another process is already training in {self.folder}") from None
                    heartbeat = latest
                    unchanged_since = time.monotonic()
                elif time.monotonic() - unchanged_since > 1.2 * LEASE_SECONDS:
                    self._lock.break_lock()  # a power cut can leave an empty marker, which filelock never takes over
                elif not has_told_user:
                    print(f"Waiting about {LEASE_SECONDS:g} s for the last process in {self.folder}", file=sys.stderr)
                    has_told_user = True
        try:
            yield
        finally:
            self._lock.release()

    def require_not_lost(self) -> None:
        """Check, before writing, that no other process has taken the lease from this one.

        :raises LostLeaseError: if one has, because this process was suspended for too long.
        """
        if self._lock.is_locked and not self._lock.is_lock_held_by_us:
            raise LostLeaseError(f"Another process has taken over {self.folder}, so this one has stopped without saving")
