#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

kernel void sum(global const REAL *values, int count, global REAL *total) {
    *total = 0;
    for (int i = 0; i < count; i++) *total += values[i];
}
