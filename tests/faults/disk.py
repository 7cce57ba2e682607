"""A disk that can fill up, fail, and lose what was not synced. It needs no privileges; see `disk.c`."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path


class FaultyDisk:
    def __init__(self, scratch):
        self.folder, self._control = scratch.resolve() / "data", scratch.resolve() / "control"
        self._control.mkdir()
        library = self._control / "disk.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_suffix(".c")], check=True)
        self.environment = {
            "LD_PRELOAD": str(library),
            "FAULTY_FOLDER": str(self.folder),
            "FAULTY_CONTROL": str(self._control),
        }

    @contextmanager
    def state(self, name):
        (self._control / name).touch()
        try:
            yield
        finally:
            self.mend(name)

    def mend(self, name):
        (self._control / name).unlink(missing_ok=True)

    def lose_power(self, rng=None):
        """Once the server is dead, cuts each file back to what was synced, or with `rng` to anywhere after that.

        Gives the bytes that were lost from write-ahead logs. Names are not modelled: they all survive.
        """
        synced, lost = {}, 0
        for line in (self._control / "synced").read_text().splitlines():
            inode, size, path = line.split(" ", 2)
            before = synced.get(int(inode), (0, path))
            synced[int(inode)] = max(int(size), before[0] if before[1] == path else 0), path  # Inodes are used again.
        for path in sorted(path for path in self.folder.rglob("*") if path.is_file()):
            status = path.stat()
            if (safe := synced.get(status.st_ino, (0,))[0]) < status.st_size:
                kept = rng.choice([safe, safe, rng.randrange(safe, status.st_size)]) if rng else safe
                os.truncate(path, kept)
                lost += status.st_size - kept if path.suffix == ".log" else 0
        return lost
