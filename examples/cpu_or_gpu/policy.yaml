# Both kinds are candidates, and `tune` measures which is faster for each size of job.
version: 1

programs:
  orbit:
    - source: |
        kernel void orbit(global float *x, int steps) {
            float value = x[get_global_id(0)];
            for (int i = 0; i < steps; i++) value = 2.5f * value * (1 - value);
            x[get_global_id(0)] = value;
        }

roles:
  compute:
    programs: [orbit]
    rules: [{name: gpu, match: {type: gpu}}, {name: cpu, match: {type: cpu}}]
