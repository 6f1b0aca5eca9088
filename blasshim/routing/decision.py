"""Decides each call's route from predicted costs."""

from functools import lru_cache
from math import inf, sqrt
from operator import attrgetter
from typing import NamedTuple

from blasshim.device import residency, sharing, startup
from blasshim.device.residency import Sighting
from blasshim.ops import tiles
from blasshim.ops.execution import Reuse, download_size, upload_sizes, wire_dtype
from blasshim.ops.job import Job
from blasshim.routing import costs, crowding, machine, model, plans, snoozing
from blasshim.routing.calibration import Load
from blasshim.routing.forcing import forced_route
from blasshim.routing.overrides import crossovers
from blasshim.routing.snoozing import Snooze


class Route(NamedTuple):
    is_gpu: bool
    reason: str
    reuse: Reuse = ()
    snooze: Snooze = snoozing.NONE
    margin: float = inf
    """The seconds that the GPU may take longer than predicted, and still win."""


_UNPLANNED = Route(False, "the savings so far would not repay planning a transform of this shape")

_savings_given_up = 0.0
_attempts: dict[Load, int] = {}  # since the last success
_fixed_routes: dict[tuple[object, ...], Route] = {}


def note_attempt(job: Job, load: Load) -> Snooze:
    """Gives the snooze if this attempt fails."""
    failures = _attempts.get(load, 0)
    _attempts[load] = failures + 1
    return snoozing.after_failures(job, failures)


def note_success(load: Load) -> None:
    _attempts.pop(load, None)
    plans.note_made(load)


def forget_routes() -> None:
    _fixed_routes.clear()


def load_of(job: Job, library: str) -> Load:
    largest = max(job.operands, key=attrgetter("size"))
    flags = largest.flags
    layout = "C" if flags.c_contiguous else "F" if flags.f_contiguous else "strided"
    dtype, is_double = wire_dtype(largest, job).char, job.dtype.char in "dD"
    uploaded = sum(upload_sizes(job))
    return Load(job.work, library, dtype, is_double, layout, uploaded, download_size(job))


def choose(op: str, job: Job, load: Load, threads: int | None) -> Route:
    """`threads` are the CPU's, if not the BLAS's. May start the GPU."""
    forced, crossover = forced_route(), crossovers().get(op)
    if forced == "cpu":
        return Route(False, "inside blasshim.cpu()", snooze=snoozing.LONGEST_AND_BROAD)
    if crossover == inf:
        return Route(False, f"{op} is switched off", snooze=snoozing.LONGEST_AND_BROAD)
    if failure := startup.failure():
        return Route(False, failure, snooze=snoozing.LONGEST_AND_BROAD)
    try:
        if forced == "gpu":
            return _unconditionally(job, "forced")
        if crossover is None and job.has_fixed_route:
            return _by_shape(job, load)
        if crossover is None:
            route = _by_cost(job, load, threads, crowding.is_crowded(threads))
            return _UNPLANNED if route.is_gpu and not plans.have_paid(load, route.margin) else route
        if costs.size_of(job.work) >= crossover:
            return _unconditionally(job, f"at or above the set crossover, {crossover:g}")
        return Route(False, f"below the set crossover, {crossover:g}", snooze=snoozing.LONGEST)
    except startup.Unavailable as error:
        return Route(False, str(error))


def _sightings(job: Job) -> list[Sighting | None]:
    by_owner: dict[int, Sighting | None] = {}
    found: list[Sighting | None] = []
    for operand in job.operands:
        owner = residency.owner_to_keep(operand)
        if owner is None or operand.dtype != wire_dtype(operand, job):
            found.append(None)
            continue
        if id(owner) not in by_owner:
            by_owner[id(owner)] = residency.sight(owner, may_watch=startup.running() is not None)
        found.append(by_owner[id(owner)])
    return found


def _is_cheap_to_hold(seen: Sighting, size: int) -> bool:
    """A call that goes to the GPU anyway makes the copy, unless it needs just a part of it."""
    if seen.copy is not None:
        return True
    seen.buffer.seconds_lost += _upload_seconds(size)
    return _is_due(seen)


def _is_due(seen: Sighting) -> bool:
    """Whether going without a copy has cost as much as making one, and it would be kept."""
    buffer, size, card = seen.buffer, seen.owner.nbytes, startup.start().card
    has_paid = buffer.sealed or buffer.seconds_lost >= _upload_seconds(size)
    return has_paid and sharing.has_room_to_keep(card, size) and residency.can_be_proven(seen, card)


def _upload_seconds(size: float) -> float:
    return size / model.current().rates.upload_bytes


def _held(job: Job, sightings: list[Sighting | None]) -> Reuse:
    return [
        seen if seen is not None and _is_cheap_to_hold(seen, operand.nbytes) else None
        for seen, operand in zip(sightings, job.operands)
    ]


def _unconditionally(job: Job, reason: str) -> Route:
    startup.start()
    return Route(True, reason, _held(job, _sightings(job)))


@lru_cache(maxsize=1024)
def _compared(cpu: float, gpu: float) -> Route:
    figures = f"predicted {cpu * 1e3:.1f} ms on the CPU, {gpu * 1e3:.1f} ms on the GPU"
    if gpu < cpu:
        return Route(True, f"the GPU is faster: {figures}", margin=cpu - gpu)
    return Route(False, f"the CPU is faster: {figures}", snooze=snoozing.brief(cpu))


def _start() -> None:
    model.ensure_measured(startup.start())


def _by_shape(job: Job, load: Load) -> Route:
    """Threads, layout, residency and start-up must not change this route."""
    if job.agrees_with is not None:
        load = load_of(job.agrees_with, load.library)
    key = (load.work, load.library, load.dtype)
    if key not in _fixed_routes:
        load = load._replace(layout="C")

        def verdict() -> Route:
            current = model.current()
            every, gpu = current.seconds(load, current.rates.threads)
            # Where threads slow the CPU, one-thread workers share the error of a single route.
            return _compared(min(every, sqrt(every * current.seconds(load, 1)[0])), gpu)

        if verdict().is_gpu:
            _start()
        _fixed_routes.setdefault(key, verdict())
    route = _fixed_routes[key]
    if job.agrees_with is not None:
        route = route._replace(reason=f"{route.reason}, for the thin form that it must agree with")
    return _unconditionally(job, route.reason) if route.is_gpu else route


def _by_cost(job: Job, load: Load, threads: int | None, is_crowded: bool) -> Route:
    global _savings_given_up
    current = model.current()
    cpu, gpu = current.seconds(load, threads or machine.blas_threads())
    could_stay = any(residency.owner_to_keep(x) is not None for x in job.operands)
    at_best = gpu * current.share_without_upload(load, load.uploaded) if could_stay else gpu
    if is_crowded:  # which passes, so it leaves `at_best` alone
        cpu, gpu = crowding.slowed(cpu, gpu, current, load, threads)
    if at_best >= cpu:
        return _compared(cpu, gpu)._replace(snooze=snoozing.lasting(job, cpu, at_best))
    sightings = _sightings(job)
    held, reused = _held_and_reused_bytes(job, sightings)
    route = _compared(cpu, gpu * current.share_without_upload(load, held))
    if route.is_gpu and 0 < held == reused:
        _start()
        return route._replace(reuse=sightings)
    saving = cpu - gpu * current.share_without_upload(load, reused)
    if saving <= 0:
        return route
    snooze = snoozing.brief(cpu) if snoozing.is_allowed() else snoozing.NONE
    saving *= 1 + snooze.calls
    if startup.running() is None:
        _savings_given_up += saving
        if _savings_given_up < costs.START_SECONDS:
            reason = startup.missing_part() or "the savings so far would not repay starting the GPU"
            return Route(False, reason, snooze=snooze)
        _start()
        return _by_cost(job, load, threads, is_crowded)
    _start()
    if extra := tiles.extra_upload(job, startup.start().card.memory_limit):
        route = _compared(cpu, gpu + _upload_seconds(extra))
    if route.is_gpu:
        return route._replace(reuse=_held(job, sightings))
    if _have_copies_paid(sightings, saving):
        return Route(True, "the operand is being reused, so it moves to the GPU", sightings)
    return route._replace(snooze=snooze)


def _held_and_reused_bytes(job: Job, sightings: list[Sighting | None]) -> tuple[int, int]:
    """Of the operands that are on the card, and of all that could stay there."""
    if not any(sightings):
        return 0, 0
    reused = [(seen, size) for seen, size in zip(sightings, upload_sizes(job)) if seen is not None]
    held = sum([size for seen, size in reused if seen.copy is not None])
    return held, sum([size for _, size in reused])


def _have_copies_paid(sightings: list[Sighting | None], saving: float) -> bool:
    """For a call that only resident copies would win: whether going without has cost as much."""
    missing = [seen for seen in residency.distinct(sightings) if seen.copy is None]
    for seen in missing:
        uses = 1 if seen.buffer.seconds_lost else 2  # the first one showed no reuse yet
        seen.buffer.seconds_lost += uses * saving
    return bool(missing) and all(map(_is_due, missing))
