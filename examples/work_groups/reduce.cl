#define SMALLER(a, b) ((a) < (b) ? (a) : (b))
#define GROUP SMALLER(WARPS * WARP, SMALLER(MOST_ITEMS, LOCAL_BYTES / 4))

__attribute__((reqd_work_group_size(GROUP, 1, 1)))
kernel void reduce(global const int *values, global int *total) {
    local int part[GROUP];
    int me = get_local_id(0);
    part[me] = values[get_global_id(0)];
    for (int step = 1; step < GROUP; step *= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (me % (2 * step) == 0 && me + step < GROUP) part[me] += part[me + step];
    }
    if (me == 0) atomic_add(total, part[0]);
}
