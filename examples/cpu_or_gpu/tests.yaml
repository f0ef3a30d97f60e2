version: 1
policy: policy.yaml
tests:
  - name: until it is tuned, the role is on the GPU
    machine: gpu-server
    expect: {compute: {rule: gpu}}
  - name: with no GPU there is only the CPU to time
    machine: ci-runner
    expect: {compute: {rule: cpu}}
