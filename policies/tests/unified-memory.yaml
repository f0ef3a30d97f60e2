version: 1
policy: ../unified-memory.yaml
tests:
  - name: a laptop takes its integrated GPU
    machine: hybrid-laptop
    expect:
      compute: {rule: shared-memory, device: {vendor: intel}}
  - name: an APU counts, whatever it reports
    machine: apu
    expect:
      compute: {rule: shared-memory, settings: {copy: false}}
  - name: a server has only discrete cards
    machine: gpu-server
    expect:
      compute: {rule: discrete, settings: {copy: true}}
  - name: a runner takes its CPU
    machine: ci-runner
    expect:
      compute: {rule: cpu}
  - name: a machine with only an accelerator takes that
    machine: {version: 1, devices: [{name: FPGA board, type: accelerator}]}
    expect:
      compute: {rule: other}
