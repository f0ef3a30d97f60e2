# A Mac with an M2 Pro: one GPU, no double precision and no CPU device
# The figures are from spec sheets, not from a real machine.
version: 1
devices:
  - name: Apple M2 Pro
    type: gpu
    platform: Apple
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
    extensions: [cl_APPLE_gl_sharing, cl_khr_byte_addressable_store, cl_khr_3d_image_writes]
