version: 1
devices:
  - {name: AMD EPYC 7543, type: cpu, compute_units: 64, global_memory: 256 GiB, fp64: true}
