"""For `--what-if`: predicts the cost of each call that routing sends to the absent card."""

from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

from blasshim.device import residency
from blasshim.hooks import handler
from blasshim.ops.execution import Reuse, upload_sizes
from blasshim.ops.job import Job
from blasshim.report.prediction import MARK
from blasshim.routing import calibration, model
from blasshim.routing.calibration import Load
from blasshim.routing.record import Record

_COPY: Any = object()  # stands for a resident copy


def install(calibration_file: str) -> None:
    model.use(calibration.read(Path(calibration_file)))
    handler.simulator = _simulate


def _make_resident(reuse: Reuse) -> int:
    """The bytes that it takes."""
    uploaded = 0
    for seen in residency.distinct(reuse):
        if seen.copy is None:
            uploaded += seen.owner.nbytes
            residency.hold(seen, _COPY)
        else:
            residency.repaid(seen)
    return uploaded


def _simulate(job: Job, load: Load, reuse: Reuse) -> Callable[[Record], Record]:
    current, copied = model.current(), _make_resident(reuse)
    held = sum(size for size, seen in zip(upload_sizes(job), reuse) if seen is not None)
    _, on_gpu = current.seconds(load, current.rates.threads)
    on_gpu *= current.share_without_upload(load, held)
    on_gpu += copied / current.rates.upload_bytes
    started = perf_counter()  # deciding takes as long with a GPU

    def amend(call: Record) -> Record:
        return call._replace(
            reason=MARK + call.reason,
            uploaded=load.uploaded - held + copied,
            downloaded=load.downloaded,
            saved=perf_counter() - started - on_gpu,
        )

    return amend
