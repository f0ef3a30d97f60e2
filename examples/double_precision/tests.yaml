version: 1
policy: policy.yaml
tests:
  - name: a card whose doubles fail the check loses to the CPU
    machine:
      version: 1
      devices:
        - {name: Card, type: gpu, fp64: true, gflops: 9000, failed_checks: [doubles]}
        - {name: CPU, type: cpu, fp64: true}
    expect: {compute: {rule: proven, device: {type: cpu}}}
  - name: with no double precision at all, it is single
    machine: apple-silicon
    expect: {compute: {rule: single, settings: {real: float}}}
