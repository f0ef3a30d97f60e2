version: 1
policy: ../fastest-gpu.yaml
tests:
  - name: a laptop takes its discrete card
    machine: hybrid-laptop
    expect:
      compute: {rule: discrete, device: {vendor: nvidia}}
  - name: an APU takes its graphics
    machine: apu
    expect:
      compute: {rule: any-gpu, device: {type: gpu}}
  - name: a runner takes its CPU
    machine: ci-runner
    expect:
      compute: {rule: cpu}
  - name: a machine with only an accelerator takes that
    machine: {version: 1, devices: [{name: FPGA board, type: accelerator}]}
    expect:
      compute: {rule: other}
