version: 1
policy: policy.yaml
tests:
  - name: typed
    machine: machine.yaml
    expect: &placed
      compute: {rule: large, device: {name: gfx902}, count: 1, settings: {tile: 32}}
      helpers: {device: {name: K80}}
      pair: null
  - {name: written, machine: machine.json, expect: *placed}
  - name: layered
    policy: [policy.yaml, layer.yaml]
    machine: machine.json
    expect: {compute: {rule: rule-2, settings: {tile: 8}}, helpers: {device: {type: cpu}}}
