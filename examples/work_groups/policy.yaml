# A reduction whose work-groups are sized from the warp and the local memory.
version: 1

programs:
  reduce:
    - file: reduce.cl
      match: {sub_group_size: ">=1", dedicated_local_memory: true}
      options: >-
        -D WARPS={warps} -D LOCAL_BYTES={facts.local_memory}
        -D MOST_ITEMS={facts.max_work_group_size} -D WARP={facts.sub_group_size}
    - file: reduce.cl  # for a CPU, and where the driver does not tell its warp
      options: >-
        -D WARPS={warps} -D LOCAL_BYTES={facts.local_memory}
        -D MOST_ITEMS={facts.max_work_group_size} -D WARP=16

roles:
  compute:
    programs: [reduce]
    settings: {warps: 1}
    rules:
      - name: roomy
        match: {type: gpu, sub_group_size: ">=32", local_memory: ">=48 KiB"}
        settings: {warps: 8}
      - {name: gpu, match: {type: gpu}, settings: {warps: 4}}
      - {name: cpu, match: {type: cpu}}
