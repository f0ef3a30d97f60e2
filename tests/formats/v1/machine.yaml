version: 1
description: typed by a user
devices:
  - {name: Tesla K80, type: gpu, platform: NVIDIA CUDA, opencl_version: "3.0", compute_units: 13,
     clock_mhz: 823, compute_capability: "3.7", global_memory: 7 GiB, pci: "05:00.0", extensions: [cl_khr_fp64]}
  - {name: gfx902, type: [gpu], platform: AMD, platform_index: 1, opencl_version: 2.0, global_memory: 256 MiB,
     opencl_c_version: ["1.2", "2.0"], unified_memory: no, extensions: cl_khr_fp64, measured_gflops: 900.5}
  - {name: Ryzen, type: cpu, vector_width: 8, cache_type: read_write, uuid: 0123456789abcdef0123456789abcdef}
problems: [the driver old.icd crashed while loading]
