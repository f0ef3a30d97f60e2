kernel void scramble(global uint *values) {
    uint x = values[get_global_id(0)] * 2654435761u;
    values[get_global_id(0)] = x ^ (x >> 15);
}
