#include "k.h"
kernel void k(global int *a) { *a = TILE + OFFSET; }
