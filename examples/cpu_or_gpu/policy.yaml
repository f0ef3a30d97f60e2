# Both kinds are candidates, and `tune` measures which is faster for each size of job.
version: 1

programs:
  xorshift:
    - source: |
        kernel void xorshift(global uint *states, int steps) {
            uint x = states[get_global_id(0)];
            for (int i = 0; i < steps; i++) {
                x ^= x << 13;
                x ^= x >> 17;
                x ^= x << 5;
            }
            states[get_global_id(0)] = x;
        }

roles:
  compute:
    programs: [xorshift]
    rules: [{name: gpu, match: {type: gpu}}, {name: cpu, match: {type: cpu}}]
