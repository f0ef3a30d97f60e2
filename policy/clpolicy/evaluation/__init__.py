"""Work out which devices a policy's roles get on a machine, and say why.

Nothing here touches a driver, so the same code serves a live bind, ``clpolicy explain`` on a
machine file, ``clpolicy test`` and ``clpolicy diff``. Start reading at `evaluator.py`, which
takes these stages in order:

1. Prepare the inputs. `arguments.py`, `overrides.py` and `variable_checks.py` read what the caller
   and the environment say on top of the policy. `corrections.py` corrects the machine's facts.
2. Rank the devices for each role, in `ranking.py`. It uses `denials.py`, `variants.py` and
   `scoring.py`.
3. Take away what other jobs are using, in `leasing.py`. `occupancy.py` holds its records.
4. Place all roles together, in `placement.py`. Roles that constrain each other go to `placer.py`,
   which uses `search.py` on the encoding of `space.py`.
5. Build the `Plan`, whose records are in `plan.py` and `candidates.py`. `reasons.py` says why each
   other device lost, and `remarks.py` words the notes and warnings. `hypothetical.py` and
   `role_help.py` decide which advice would help a role.

A plan is shown as text by `explanation.py`, which also words the error of `no_device.py`. The
shorter and the machine-readable forms are in `summaries.py` and `report.py`.

`checks.py` tells the runtime which of a policy's own kernels are worth running.
"""
