"""`map` against hand-written loops: 1 GiB in, a kernel, 1 GiB out. Every result is checked."""

from functools import partial
from pathlib import Path

import numpy as np
import pyopencl as cl

from benchmarks.harness import Figure, duration, medians, ratio
from clpolicy import bind_roles

LENGTH = 2**28
KERNEL_SECONDS = 0.02
ROUNDS = 9
ONE = np.float32(1)


def role(*rules, **keys):
    rules = [{"match": {"type": kind, "emulated": False}} for kind in rules]
    return {"optional": True, "rules": rules, "programs": ["churn"], **keys}


POLICY = {
    "version": 1,
    "programs": {"churn": [{"file": Path(__file__).with_name("churn.cl")}]},
    "roles": {
        "gpu": role("gpu"),
        "cpu": role("cpu"),
        "both": role("gpu", "cpu", count=2),
    },
}


class Job:
    def __init__(self, source, target, rounds, gpu_items=None, idle_rounds=0):
        self.source, self.target, self.rounds = source, target, rounds
        # Either of these slows the GPU down, and leaves the result as it is.
        self.gpu_items, self.idle_rounds = gpu_items, idle_rounds

    def speed_the_gpu_up(self, factor):
        if self.gpu_items:
            self.gpu_items = max(1, round(self.gpu_items * factor))
        else:
            self.idle_rounds = max(1, round(self.idle_rounds / factor))

    def launch(self, kernel, queue, source, target, length, items=None, rounds=None):
        arguments = np.uint32(length // 16), np.int32(rounds or self.rounds), ONE, ONE
        return kernel(queue, (items or length // 16,), None, source, target, *arguments)

    def work(self, lane, source, target):
        kernel, is_gpu = lane.kernel("churn"), "gpu" in lane.member.facts.type
        launch = partial(self.launch, kernel, lane.queue, source.data, target.data, len(source))
        if is_gpu and self.idle_rounds:
            launch(rounds=self.idle_rounds)
        return launch(items=self.gpu_items if is_gpu else None)

    def mapped(self, binding, **options):
        return partial(binding.map, self.work, [self.source], [self.target], **options)

    def by_hand(self, binding, queues, chunks):
        """Copy, launch, copy, for each chunk in turn, over several queues."""
        length, kernel = LENGTH // chunks, binding.kernel("churn")
        buffer = partial(cl.Buffer, binding.context, cl.mem_flags.READ_WRITE, 4 * length)
        lanes = [(cl.CommandQueue(binding.context), buffer(), buffer()) for _ in range(queues)]

        def run():
            events = []
            for chunk in range(chunks):
                queue, source, target = lanes[chunk % queues]
                rows = slice(chunk * length, (chunk + 1) * length)
                events.append(cl.enqueue_copy(queue, source, self.source[rows], is_blocking=False))
                self.launch(kernel, queue, source, target, length)
                events.append(cl.enqueue_copy(queue, self.target[rows], target, is_blocking=False))
            cl.wait_for_events(events)

        return run

    def copies_alone(self, binding):
        """Both directions at once and no kernel: what the host's bus allows."""
        up, down = cl.CommandQueue(binding.context), cl.CommandQueue(binding.context)
        buffer = partial(cl.Buffer, binding.context, cl.mem_flags.READ_WRITE, self.source.nbytes)
        pairs = (up, buffer(), self.source), (down, self.target, buffer())
        return lambda: cl.wait_for_events([cl.enqueue_copy(*p, is_blocking=False) for p in pairs])

    def in_place(self, binding):
        """One launch on a device that works in the host's memory."""
        flags = cl.mem_flags.USE_HOST_PTR
        buffers = [cl.Buffer(binding.context, flags, hostbuf=a) for a in (self.source, self.target)]

        def run():
            self.launch(binding.kernel("churn"), binding.queue, *buffers, LENGTH)
            binding.queue.finish()

        return run

    def timed(self, rounds=ROUNDS, **contenders):
        for run in contenders.values():
            self.target.fill(-1)
            run()
            assert np.array_equal(self.target, self.source + np.float32(16 * self.rounds))
        return medians(rounds, **contenders)


def run(out):
    roles = bind_roles(POLICY)
    source = np.resize(np.arange(1_000_003, dtype=np.float32), LENGTH)
    target = np.empty_like(source)
    if "gpu" in roles:
        yield from on_gpu(roles, source, target, out)
    else:
        print("  skipped: no GPU")
    if "cpu" in roles:
        yield from on_cpu(roles["cpu"], source, target)


def on_cpu(cpu, source, target):
    # The target is for many cores. A few take longer over the copies than the memory would.
    light_target = 2 if cpu.facts.compute_units >= 16 else None
    for kind, rounds, turns, goal in (("light", 1, ROUNDS, light_target), ("heavy", 16, 3, None)):
        job = Job(source, target, rounds)
        times = job.timed(turns, map=job.mapped(cpu), direct=job.in_place(cpu))
        name = f"{cpu.facts.platform}, a {kind} kernel: map / one launch with no copy"
        yield ratio(name, times["map"], times["direct"], "<=", goal)


def calibrated(gpu, source, target):
    """The job whose kernel takes about 20 ms, and what it really takes."""
    job = Job(source, target, rounds=64)
    buffers = [cl.Buffer(gpu.context, cl.mem_flags.READ_WRITE, source.nbytes) for _ in range(2)]

    def kernel():
        job.launch(gpu.kernel("churn"), gpu.queue, *buffers, LENGTH)
        gpu.queue.finish()

    for _ in range(2):
        job.rounds = max(
            1, round(job.rounds * KERNEL_SECONDS / medians(3, kernel=kernel)["kernel"])
        )
    return job, medians(3, kernel=kernel)["kernel"]


def on_gpu(roles, source, target, out):
    gpu = roles["gpu"]
    job, seconds = calibrated(gpu, source, target)
    yield Figure("ms in the kernel", seconds * 1e3, "<=", None, gpu.facts.name)
    times = job.timed(map=job.mapped(gpu), one=job.by_hand(gpu, queues=1, chunks=1))
    yield ratio("ordinary arrays: one queue / map", times["one"], times["map"], ">=", 4.6)

    pinned = Job(gpu.empty(LENGTH, "f4"), gpu.empty(LENGTH, "f4"), job.rounds)
    pinned.source[:] = source
    loops = {f"{q}x{c}": pinned.by_hand(gpu, q, c) for q in (3, 4, 6) for c in (32, 64, 128)}
    times = pinned.timed(3 * ROUNDS, map=pinned.mapped(gpu), one=pinned.by_hand(gpu, 1, 1), **loops)
    best = min(loops, key=times.get)
    copies = medians(ROUNDS, copies=pinned.copies_alone(gpu))["copies"]
    yield ratio("pinned arrays: one queue / the copies alone", times["one"], copies, ">=", None)
    yield ratio("pinned arrays: one queue / map", times["one"], times["map"], ">=", None)
    yield ratio("pinned arrays: map / best loop", times["map"], times[best], "<=", 1.03)
    yield from overheads(gpu, pinned)
    yield from locked(gpu, job, pinned)
    if out:
        medians(2, traced=pinned.mapped(gpu, timeline=out / "timeline.json"))  # The last one stays.
    if "both" in roles and "cpu" in roles["both"].members[1].facts.type:
        yield from together(roles, job, pinned)


def locked(gpu, ordinary, pinned):
    """Ordinary arrays inside `page_locked`, against twins of theirs that stay unlocked."""
    job = Job(ordinary.source.copy(), np.zeros_like(ordinary.target), ordinary.rounds)

    def lock_and_release():
        with gpu.page_locked(job.source, job.target):
            pass

    cost = medians(3, cost=lock_and_release)["cost"]
    with gpu.page_locked(job.source, job.target):
        job.timed(1, locked=job.mapped(gpu))
        times = medians(
            ROUNDS,
            locked=job.mapped(gpu),
            pinned=pinned.mapped(gpu),
            staged=ordinary.mapped(gpu),
            one=ordinary.by_hand(gpu, queues=1, chunks=1),
        )
    yield ratio(
        "locked arrays: one queue, unlocked / map", times["one"], times["locked"], ">=", None
    )
    yield ratio("locked arrays: map / map, pinned", times["locked"], times["pinned"], "<=", 1.1)
    calls = cost / (times["staged"] - times["locked"])
    detail = f"locking and releasing 2 GiB takes {duration(cost)}"
    yield Figure("calls after which locking has paid", calls, "<=", None, detail)


def together(roles, ordinary, pinned):
    gpu, both = roles["gpu"], roles["both"]
    for name, job in (("ordinary", ordinary), ("pinned", pinned)):
        times = job.timed(3 * ROUNDS, both=job.mapped(both), gpu=job.mapped(gpu))
        yield ratio(f"{name} arrays: GPU and CPU / GPU", times["both"], times["gpu"], "<=", 1.05)

    # No real job runs alike on both, so the GPU is held back, in each of two ways.
    arguments = pinned.source, pinned.target, pinned.rounds // 8
    yield alike(roles, "few work-items", Job(*arguments, gpu_items=16))
    yield alike(roles, "extra arithmetic", Job(*arguments, idle_rounds=5000))


def alike(roles, brake, job):
    gpu, cpu, both = roles["gpu"], roles["cpu"], roles["both"]
    for _ in range(2):
        times = medians(1, gpu=job.mapped(gpu), cpu=job.mapped(cpu))
        job.speed_the_gpu_up(times["gpu"] / times["cpu"])
    times = job.timed(both=job.mapped(both), gpu=job.mapped(gpu), cpu=job.mapped(cpu))
    share = 1 / times["both"] / (1 / times["gpu"] + 1 / times["cpu"])
    detail = ", ".join(f"{name} {duration(seconds)}" for name, seconds in times.items())
    return Figure(f"alike by {brake}: % of the sum of the rates", 100 * share, ">=", 90, detail)


def overheads(gpu, pinned):
    """What `map` costs with next to nothing to move: for a call, and for each further chunk."""
    few, many = (Job(pinned.source[: 16 * n], pinned.target[: 16 * n], 1) for n in (1, 129))
    times = medians(
        3 * ROUNDS, few=few.mapped(gpu, chunk_rows=16), many=many.mapped(gpu, chunk_rows=16)
    )
    yield Figure("ms for a call with one tiny chunk", times["few"] * 1e3, "<=", None, "pinned")
    each = (times["many"] - times["few"]) / 128
    yield Figure("ms for each further tiny chunk", each * 1e3, "<=", None, "pinned")
