version: 1

programs:
  scramble:  # each device takes the first that it can use; make_binaries.py writes two of them
    - {file: scramble.ptx}  # only NVIDIA's driver is ever given PTX
    - {file: scramble.spv}  # only a device that advertises SPIR-V is given this
    - {file: scramble.cl}

roles:
  compute:
    programs: [scramble]
