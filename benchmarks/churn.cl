// Any number of work-items covers the rows, so that a small launch can stand in for a small GPU.
// With a = 1 and b = 1 the result is exactly x + 16 * rounds, which the compiler cannot know.
#define FOUR x = mad(x, a, b); x = mad(x, a, b); x = mad(x, a, b); x = mad(x, a, b);

kernel void churn(global const float *in, global float *out, uint n, int rounds, float a, float b) {
    for (size_t i = get_global_id(0); i < n; i += get_global_size(0)) {
        float16 x = vload16(i, in);
        for (int round = 0; round < rounds; round++) { FOUR FOUR FOUR FOUR }
        vstore16(x, i, out);
    }
}
