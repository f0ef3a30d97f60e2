# A server with four A100 cards, and PoCL on its processors
# The figures are from spec sheets, not from a real machine.
version: 1
devices:
  - &a100
    name: NVIDIA A100-SXM4-80GB
    type: gpu
    platform: NVIDIA CUDA
    os: linux
    host_arch: x86_64
    opencl_version: "3.0"
    opencl_c_version: ["1.0", "1.1", "1.2", "3.0"]
    driver_version: 535.104.05
    compute_capability: "8.0"
    compute_units: 108
    clock_mhz: 1410
    global_memory: 79.1 GiB
    max_allocation: 19.7 GiB
    local_memory: 48 KiB
    cache_size: 3024 KiB
    max_work_group_size: 1024
    unified_memory: false
    out_of_order: true
    svm: true
    images: true
    pci: "0000:07:00.0"
    platform_vendor: NVIDIA Corporation
    sub_group_size: 32
    address_bits: 64
    max_work_item_size: 1024
    image2d_max_width: 32768
    image2d_max_height: 32768
    image_pitch_alignment: 0
    vector_width_int: 1
    constant_memory: 64 KiB
    base_alignment: 512
    little_endian: true
    dedicated_local_memory: true
    full_profile: true
    non_uniform_work_groups: false
    ecc: true
    kernel_timeout: false
    extensions: [cl_khr_fp64, cl_khr_int64_base_atomics, cl_khr_3d_image_writes]
  - {<<: *a100, pci: "0000:46:00.0"}
  - {<<: *a100, pci: "0000:85:00.0"}
  - {<<: *a100, pci: "0000:c7:00.0"}
  - name: cpu-haswell-AMD EPYC 7543 32-Core Processor
    type: cpu
    platform: Portable Computing Language
    os: linux
    host_arch: x86_64
    opencl_version: "3.0"
    opencl_c_version: ["1.0", "1.1", "1.2", "3.0"]
    driver_version: "5.0"
    compute_units: 64
    clock_mhz: 2800
    vector_width: 8
    global_memory: 500 GiB
    max_allocation: 128 GiB
    local_memory: 512 KiB
    cache_size: 32 MiB
    max_work_group_size: 4096
    unified_memory: true
    out_of_order: true
    svm: true
    images: true
    platform_vendor: The pocl project
    address_bits: 64
    max_work_item_size: 4096
    image2d_max_width: 8192
    image2d_max_height: 8192
    image_pitch_alignment: 0
    vector_width_int: 8
    constant_memory: 512 KiB
    base_alignment: 128
    little_endian: true
    ecc: false
    dedicated_local_memory: false
    full_profile: true
    non_uniform_work_groups: false
    extensions: [cl_khr_fp64, cl_khr_int64_base_atomics, cl_khr_3d_image_writes]
