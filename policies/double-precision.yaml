# The device that is fastest in double precision
version: 1

roles:
  compute:
    require: {fp64: true}
    # No rules by type: gaming cards run doubles at 1/32 or 1/64 of their speed,
    # and a large CPU can beat them.
    prefer:
      - {most: gflops_fp64}
