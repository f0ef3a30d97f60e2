version: 1
policy: policy.yaml
tests:
  - name: a server's card has room for eight warps
    machine: gpu-server
    expect: {compute: {rule: roomy, device: {sub_group_size: "==32"}, settings: {warps: 8}}}
  - name: Apple's driver does not tell its warp
    machine: apple-silicon
    expect: {compute: {rule: gpu, settings: {warps: 4}}}
  - name: a CPU takes small groups
    machine: ci-runner
    expect: {compute: {rule: cpu, settings: {warps: 1}}}
