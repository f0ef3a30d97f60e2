version: 1
policy: ../compute-and-preview.yaml
tests:
  - name: a laptop uses both GPUs
    machine: hybrid-laptop
    expect:
      compute: {rule: gpu, device: {vendor: nvidia}}
      preview: {rule: other-gpu, device: {vendor: intel}}
  - name: one GPU is shared
    machine: apple-silicon
    expect:
      compute: {rule: gpu}
      preview: {rule: anything}
  - name: a runner does it all on its CPU
    machine: ci-runner
    expect:
      compute: {rule: cpu}
      preview: {device: {type: cpu}}
  - name: a machine with only an accelerator takes that
    machine: {version: 1, devices: [{name: FPGA board, type: accelerator}]}
    expect:
      compute: {rule: other}
