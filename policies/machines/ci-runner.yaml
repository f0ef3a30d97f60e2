# A CI runner with no GPU: PoCL on four virtual processors
# The figures are from spec sheets, not from a real machine.
version: 1
devices:
  - name: cpu-haswell-AMD EPYC 7763 64-Core Processor
    type: cpu
    platform: Portable Computing Language
    os: linux
    host_arch: x86_64
    opencl_version: "3.0"
    opencl_c_version: ["1.0", "1.1", "1.2", "3.0"]
    driver_version: "5.0"
    compute_units: 4
    clock_mhz: 2450
    vector_width: 8
    global_memory: 13.6 GiB
    max_allocation: 4 GiB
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
