# A GPU that shares the host's memory first, for work that copying would dominate
version: 1

roles:
  compute:
    rules:
      # `integrated` also knows the AMD chips that report no unified memory.
      - name: shared-memory
        match: {type: gpu, integrated: true}
        settings: {copy: false}
      - name: discrete
        match: {type: gpu}
        settings: {copy: true}
      - name: cpu
        match: {type: cpu}
        settings: {copy: false}
      - name: other  # such as an FPGA
        match: {emulated: false}
        settings: {copy: true}
