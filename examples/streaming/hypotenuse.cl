kernel void hypotenuse(global const float *a, global const float *b, global float *c) {
    size_t i = get_global_id(0);
    c[i] = sqrt(a[i] * a[i] + b[i] * b[i]);
}
