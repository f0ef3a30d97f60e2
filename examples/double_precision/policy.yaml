# Some drivers advertise double precision, and then compute it in single.
version: 1

checks:
  doubles:
    source: |
      #pragma OPENCL EXTENSION cl_khr_fp64 : enable
      kernel void k(global int *ok) {
          double nudged = 1.0 + (*ok + 1) * 0x1p-40;  // *ok is 0, which the compiler cannot know
          *ok = nudged > 1.0 && fabs(sqrt(nudged * nudged) - nudged) < 0x1p-50;
      }

programs:
  sums: [{file: sum.cl, options: "-D REAL={real}"}]

roles:
  compute:
    programs: [sums]
    rules:
      - {name: proven, match: {fp64: true, passes: doubles}, settings: {real: double}}
      - {name: single, match: {}, settings: {real: float}}
