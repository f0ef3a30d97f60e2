version: 1
devices:
  - {name: Intel(R) UHD Graphics 630, type: gpu, compute_units: 24, global_memory: 12 GiB, fp64: true}
