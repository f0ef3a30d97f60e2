version: 1
name: imaging  # so it reads CLPOLICY_IMAGING_FILE and CLPOLICY_IMAGING_ROLE_FILTERS

roles:
  filters:
    require: {opencl_version: ">=1.2"}
    rules: [{name: gpu, match: {type: gpu}}, {name: cpu, match: {type: cpu}}]
