# A Mac with an M2 Pro: one GPU, no double precision and no CPU device
# The figures are from spec sheets, not from a real machine.
version: 1
devices:
  - name: Apple M2 Pro
    type: gpu
    platform: Apple
    os: macos
    host_arch: aarch64
    opencl_version: "1.2"
    opencl_c_version: ["1.0", "1.1", "1.2"]
    driver_version: "1.2"
    compute_units: 19
    clock_mhz: 1000
    global_memory: 10.6 GiB
    max_allocation: 2 GiB
    local_memory: 32 KiB
    cache_type: none
    cache_size: 0
    max_work_group_size: 256
    unified_memory: true
    out_of_order: false
    svm: false
    images: true
    platform_vendor: Apple
    address_bits: 64
    max_work_item_size: 256
    image2d_max_width: 16384
    image2d_max_height: 16384
    image_pitch_alignment: 256
    vector_width_int: 1
    constant_memory: 1 GiB
    base_alignment: 4096
    little_endian: true
    ecc: false
    dedicated_local_memory: true
    full_profile: true
    non_uniform_work_groups: false
    extensions: [cl_APPLE_gl_sharing, cl_khr_byte_addressable_store, cl_khr_3d_image_writes]
