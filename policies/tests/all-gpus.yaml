version: 1
policy: ../all-gpus.yaml
tests:
  - name: a server gives all of its cards
    machine: gpu-server
    expect:
      compute: {rule: discrete, count: 4}
  - name: a laptop leaves its integrated GPU out
    machine: hybrid-laptop
    expect:
      compute: {count: 1, device: {integrated: false}}
  - name: a GPU under two drivers counts once
    machine: apu
    expect:
      compute: {rule: any-gpu, count: 1}
  - name: a runner takes its CPU
    machine: ci-runner
    expect:
      compute: {rule: cpu}
  - name: a machine with only an accelerator takes that
    machine: {version: 1, devices: [{name: FPGA board, type: accelerator}]}
    expect:
      compute: {rule: other}
