$schema: ../../../schemas/policy.json
version: 1
name: sample
description: every key of version 1
x-gpu: &gpu {type: gpu}
deny:
  - {match: {vendor: nvidia, driver_version: "<470"}, reason: too old}
corrections:
  - {match: {name: gfx902}, set: {global_memory: 8 GiB, integrated: yes}}
programs:
  filters:
    - {file: filters.ptx, match: {compute_capability: ">=9.0"}}
    - {file: [common.cl, filters.cl], options: "-D TILE={tile}"}
roles:
  compute:
    description: the main work
    require: {opencl_version: ">=1.2", extensions: [cl_khr_fp64], not: {pci: "ff:00.0"}}
    rules:
      - {name: large, match: {<<: *gpu, global_memory: ">=7.5 GiB, <1TB"}, settings: {tile: 32}}
      - {match: {any: [{name: "==Tesla*"}, {all: [{opencl_c_version: "==2.0"}]}]}}
    prefer: [{most: gflops}, {least: clock_mhz, weight: 0.1}, {match: {vendor: [amd]}, weight: 0.5}]
    queues: {run: {profiling: true}, loose: {out_of_order: false}}
    programs: [filters]
    settings: {tile: 8}
    context: main
    spread: true
  upload: {same_device_as: compute, context: main, queues: 2}
  helpers:
    count: all
    exclusive: true
    rules: [{match: *gpu, apart_from: compute}, {match: {}}]
  pair: {optional: true, count: 2, apart_from: [compute, upload]}
routes:
  thumbnail: helpers
  "fft_*": [pair, compute]
