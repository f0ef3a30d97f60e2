version: 1
policy: ../double-precision.yaml
tests:
  - name: a server takes a data-centre card
    machine: gpu-server
    expect:
      compute: {device: {name: A100}}
  - name: a laptop's GPU without doubles is passed over
    machine: hybrid-laptop
    expect:
      compute: {device: {not: {name: Iris}}}
  - name: Apple silicon has no double precision
    machine: apple-silicon
    expect: no_device
