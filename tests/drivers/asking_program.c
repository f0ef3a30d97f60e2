// Asks OpenCL for devices in every way, and prints one line "question: answer" for each.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <pthread.h>
#include <stdio.h>

enum { ROOM = 16, THREADS = 8 };

static void print(const char *question, cl_int status, const cl_device_id *devices, size_t count) {
    printf("%s:", question);
    if (status) printf(" %d", status);
    for (size_t i = 0; !status && i < count; i++) {
        char name[256];
        clGetDeviceInfo(devices[i], CL_DEVICE_NAME, sizeof name, name, NULL);
        printf("%s %s", i ? "," : "", name);
    }
    printf("\n");
}

static void list(const char *question, cl_platform_id platform, cl_device_type type, cl_uint room) {
    cl_device_id devices[ROOM] = {0};
    cl_uint count = 0;
    cl_int status = clGetDeviceIDs(platform, type, room, devices, &count);
    print(question, devices[room] ? 1 : status, devices, count < room ? count : room);
}

static void make_context(const char *question, cl_platform_id platform, cl_device_type type) {
    cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)platform, 0};
    cl_device_id devices[ROOM];
    size_t size = 0;
    cl_int status;
    cl_context context = clCreateContextFromType(platform ? properties : NULL, type, NULL, NULL, &status);
    if (context) clGetContextInfo(context, CL_CONTEXT_DEVICES, sizeof devices, devices, &size);
    print(question, status, devices, size / sizeof *devices);
}

static void *count_platforms(void *count) {
    clGetPlatformIDs(0, NULL, count);
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    cl_uint counts[THREADS] = {0}, count = 0;
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, count_platforms, &counts[i]);
    printf("platforms, by thread: ");
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL), printf("%u", counts[i]);
    printf("\n");

    cl_platform_id platform;
    clGetPlatformIDs(1, &platform, NULL);
    list("all", platform, CL_DEVICE_TYPE_ALL, ROOM - 1);
    list("gpu", platform, CL_DEVICE_TYPE_GPU, ROOM - 1);
    list("cpu", platform, CL_DEVICE_TYPE_CPU, ROOM - 1);
    list("default", platform, CL_DEVICE_TYPE_DEFAULT, ROOM - 1);
    list("no platform", NULL, CL_DEVICE_TYPE_ALL, ROOM - 1);
    list("short array", platform, CL_DEVICE_TYPE_ALL, 1);
    list("no room", platform, CL_DEVICE_TYPE_ALL, 0);
    list("no such type", platform, 1 << 20, 1);
    print("no outputs", clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, NULL, NULL), NULL, 0);
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, NULL, &count);
    printf("count: %u\n", count);
    make_context("context of all", platform, CL_DEVICE_TYPE_ALL);
    make_context("context of the default", NULL, CL_DEVICE_TYPE_DEFAULT);
    make_context("context of cpus", platform, CL_DEVICE_TYPE_CPU);
    return 0;
}
