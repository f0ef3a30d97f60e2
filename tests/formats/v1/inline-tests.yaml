version: 1
policy: {version: 1, roles: {a: {require: {type: gpu}}}}
tests:
  - name: pinned
    machine: {version: 1, devices: [{name: x, type: gpu}, {name: y, type: gpu}]}
    environ: {CLPOLICY_ROLE_A: y}
    expect: {a: {rule: override, device: {name: y}, count: 1}}
  - {name: shipped, machine: ci-runner, expect: no_device}
