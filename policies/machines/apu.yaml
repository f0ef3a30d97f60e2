# A Ryzen 7 7840U, whose one GPU shows through AMD's driver and through Mesa
# The figures are from spec sheets, not from a real machine.
version: 1
devices:
  - name: gfx1103
    board: AMD Radeon 780M
    type: gpu
    platform: AMD Accelerated Parallel Processing
    os: linux
    host_arch: x86_64
    opencl_version: "2.0"
    opencl_c_version: ["1.0", "1.1", "1.2", "2.0"]
    driver_version: "3625.0"
    compute_units: 6
    clock_mhz: 2700
    global_memory: 4 GiB
    max_allocation: 3.4 GiB
    local_memory: 64 KiB
    cache_size: 32 KiB
    max_work_group_size: 256
    unified_memory: false
    out_of_order: false
    svm: true
    images: true
    pci: "0000:c1:00.0"
    platform_vendor: Advanced Micro Devices, Inc.
    sub_group_size: 32
    address_bits: 64
    max_work_item_size: 1024
    image2d_max_width: 16384
    image2d_max_height: 16384
    image_pitch_alignment: 256
    vector_width_int: 1
    constant_memory: 3.4 GiB
    base_alignment: 128
    little_endian: true
    ecc: false
    dedicated_local_memory: true
    full_profile: true
    non_uniform_work_groups: true
    extensions: [cl_khr_fp64, cl_khr_fp16, cl_khr_subgroups, cl_khr_3d_image_writes]
  - name: AMD Radeon 780M (radeonsi, phoenix, LLVM 19.1.1, DRM 3.59, 6.11.0)
    type: gpu
    platform: rusticl
    os: linux
    host_arch: x86_64
    opencl_version: "3.0"
    opencl_c_version: ["1.0", "1.1", "1.2", "3.0"]
    spirv_version: ["1.0", "1.1", "1.2", "1.3", "1.4"]
    driver_version: 24.2.8
    compute_units: 12
    clock_mhz: 2700
    global_memory: 14 GiB
    max_allocation: 2 GiB
    local_memory: 64 KiB
    cache_type: none
    cache_size: 0
    max_work_group_size: 1024
    unified_memory: false
    out_of_order: false
    svm: false
    images: true
    platform_vendor: Mesa/X.org
    address_bits: 64
    max_work_item_size: 1024
    image2d_max_width: 16384
    image2d_max_height: 16384
    image_pitch_alignment: 256
    vector_width_int: 1
    constant_memory: 64 MiB
    base_alignment: 512
    little_endian: true
    ecc: false
    dedicated_local_memory: false
    full_profile: true
    non_uniform_work_groups: false
    extensions: [cl_khr_il_program, cl_khr_3d_image_writes]
  - name: cpu-skylake-avx512-AMD Ryzen 7 7840U w/ Radeon 780M Graphics
    type: cpu
    platform: Portable Computing Language
    os: linux
    host_arch: x86_64
    opencl_version: "3.0"
    opencl_c_version: ["1.0", "1.1", "1.2", "3.0"]
    driver_version: "5.0"
    compute_units: 16
    clock_mhz: 3300
    vector_width: 16
    global_memory: 25 GiB
    max_allocation: 8 GiB
    local_memory: 512 KiB
    cache_size: 16 MiB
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
    vector_width_int: 16
    constant_memory: 512 KiB
    base_alignment: 128
    little_endian: true
    ecc: false
    dedicated_local_memory: false
    full_profile: true
    non_uniform_work_groups: false
    extensions: [cl_khr_fp64, cl_khr_int64_base_atomics, cl_khr_3d_image_writes]
