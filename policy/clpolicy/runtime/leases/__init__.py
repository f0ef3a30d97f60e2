"""Sharing one machine's hardware between processes, with no daemon.

A *lease* reserves a card for one process, its *holder*, against every other process that asks for a
lease. A *waiter* is a process that queues for one. All of this is kept in a *table* that is made of
nothing but locks, so the system clears a process's entries when the process ends.

From the bottom up:

* `layout.py` says which bytes are locked for each entry of the table.
* `table.py` sets this process's entries, and reads those of the others.
* `devices.py` works out what the entries mean for this process's choice of devices.
* `holder.py` takes the leases that a choice needs, or queues for them.
* `jobs.py` describes the holders and the waiters to a person.
"""
