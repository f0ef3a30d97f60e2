# A laptop with a GeForce RTX 4060, Intel's integrated graphics and a CPU runtime
# The figures are from spec sheets, not from a real machine.
version: 1
devices:
  - name: Intel(R) Iris(R) Xe Graphics
    type: gpu
    platform: Intel(R) OpenCL Graphics
    os: linux
    host_arch: x86_64
    opencl_version: "3.0"
    opencl_c_version: ["1.0", "1.1", "1.2", "3.0"]
    spirv_version: ["1.2"]
    driver_version: 24.35.30872
    compute_units: 96
    clock_mhz: 1500
    global_memory: 14.2 GiB
    max_allocation: 4 GiB
    local_memory: 64 KiB
    cache_size: 3840 KiB
    max_work_group_size: 512
    unified_memory: true
    out_of_order: true
    svm: true
    images: true
    pci: "0000:00:02.0"
    platform_vendor: Intel(R) Corporation
    sub_group_size: 32
    address_bits: 64
    max_work_item_size: 512
    image2d_max_width: 16384
    image2d_max_height: 16384
    image_pitch_alignment: 4
    vector_width_int: 4
    constant_memory: 3.99 GiB
    base_alignment: 128
    little_endian: true
    ecc: false
    dedicated_local_memory: true
    full_profile: true
    non_uniform_work_groups: true
    extensions: [cl_khr_fp16, cl_khr_il_program, cl_khr_subgroups, cl_khr_3d_image_writes]
  - name: NVIDIA GeForce RTX 4060 Laptop GPU
    type: gpu
    platform: NVIDIA CUDA
    os: linux
    host_arch: x86_64
    opencl_version: "3.0"
    opencl_c_version: ["1.0", "1.1", "1.2", "3.0"]
    driver_version: "550.120"
    compute_capability: "8.9"
    compute_units: 24
    clock_mhz: 2370
    global_memory: 7.7 GiB
    max_allocation: 1.9 GiB
    local_memory: 48 KiB
    cache_size: 672 KiB
    max_work_group_size: 1024
    unified_memory: false
    out_of_order: true
    svm: true
    images: true
    pci: "0000:01:00.0"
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
    ecc: false
    kernel_timeout: true
    extensions: [cl_khr_fp64, cl_khr_int64_base_atomics, cl_khr_3d_image_writes]
  - name: 13th Gen Intel(R) Core(TM) i7-13700H
    type: cpu
    platform: Intel(R) OpenCL
    os: linux
    host_arch: x86_64
    opencl_version: "3.0"
    opencl_c_version: ["1.0", "1.1", "1.2", "2.0", "3.0"]
    spirv_version: ["1.0"]
    compute_units: 20
    clock_mhz: 2400
    vector_width: 8
    global_memory: 15.3 GiB
    max_allocation: 7.6 GiB
    local_memory: 32 KiB
    cache_size: 1280 KiB
    max_work_group_size: 8192
    unified_memory: true
    out_of_order: true
    svm: true
    images: true
    platform_vendor: Intel(R) Corporation
    sub_group_size: 64
    address_bits: 64
    max_work_item_size: 8192
    image2d_max_width: 16384
    image2d_max_height: 16384
    image_pitch_alignment: 64
    vector_width_int: 8
    constant_memory: 128 KiB
    base_alignment: 128
    little_endian: true
    ecc: false
    dedicated_local_memory: false
    full_profile: true
    non_uniform_work_groups: true
    extensions: [cl_khr_fp64, cl_khr_il_program, cl_khr_int64_base_atomics]
