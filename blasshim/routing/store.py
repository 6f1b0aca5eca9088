"""Where this machine's calibration is kept. A file that we cannot use is never overwritten."""

import fcntl
import json
import os
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from blasshim import settings
from blasshim.routing import calibration, machine
from blasshim.routing.calibration import Calibration


def path() -> Path:
    if chosen := settings.calibration_file():
        return Path(chosen)
    from platformdirs import user_cache_path

    key = zlib.crc32(json.dumps(machine.description(), sort_keys=True).encode())
    return user_cache_path("blasshim") / f"calibration-{key:08x}.json"


def load() -> Calibration | None:
    """None if there is no file. Raises ValueError, with a full message, for an unusable one."""
    try:
        stored = calibration.read(path())
        here = machine.description()
        for part in here:
            if stored.machine.get(part) != here[part]:
                raise ValueError(f"its {part} is {stored.machine.get(part)}, not {here[part]}")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError) as error:
        advice = "Delete or move it to store a new calibration there"
        raise ValueError(f"cannot use {path()}: {error}. {advice}") from None
    return stored


@contextmanager
def turn() -> Iterator[None]:
    """Waits for other processes in this block, but not for long: one may have been stopped."""
    with ExitStack() as stack:
        with suppress(OSError):
            folder = path().resolve().parent
            folder.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            for _ in range(100):
                with suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.02)
        yield


def save(measured: Calibration) -> None:
    """Write atomically. Raises OSError, or ValueError if an unusable file is in the way."""
    import tempfile

    stored = load()
    if stored is not None and stored.samples and not measured.samples:
        return  # another process has calibrated in full meanwhile
    target = path().resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder, target.name)
        draft.write_text(measured.to_json())
        os.replace(draft, target)
