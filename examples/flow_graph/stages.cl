#define I get_global_id(0)

kernel void a(global float *out, global const float *x) { out[I] = x[I] + 1; }
kernel void b(global float *out, global const float *x) { out[I] = x[I] * x[I]; }
kernel void c(global float *out, global const float *x) { out[I] = x[I] * 3; }
kernel void d(global float *out, global const float *x, global const float *y) { out[I] = x[I] + y[I]; }
kernel void e(global float *out, global const float *x) { out[I] = x[I] / 2; }
