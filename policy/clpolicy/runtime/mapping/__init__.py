"""Run a caller's function over NumPy arrays in chunks, on all of a role's devices: `Binding.map`.

The arrays are cut along axis 0. A *row* is one index on that axis, and a *chunk* is a run of rows.
A *lane* is a thread with its own queue and buffers on one device. Each lane takes a chunk, copies
it to its device, calls the caller's ``work`` on it, and copies the results back. A device has
several lanes, so that one chunk's transfers overlap another chunk's kernel.

In the order in which a call meets them:

* `run.py` is the entry, and runs the lanes' threads.
* `call.py` validates the caller's arrays, and works out which buffers they need.
* `sizing.py` gives each device its number of lanes, and bounds for the size of its chunks.
* `schedule.py` hands the chunks out, by the speeds that it measures.
* `lanes.py` has `Lane`, the public object that ``work`` gets.
* `mover.py` takes one chunk through its upload, ``work`` and its download.
* `channels.py` has the four ways to copy a chunk.
* `chunks.py` has the pyopencl arrays that ``work`` gets, and `results.py` stores any it returns.
* `timeline.py` writes the optional trace.

`arrays.py` also serves `Binding.take` and `Binding.empty`. `locking.py` is `Binding.page_locked`.
"""
