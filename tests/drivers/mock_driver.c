// An OpenCL driver with one very fast GPU, and one fault. The real loader loads it.
//
//   -DSTAGE=LOADING|LISTING|QUERY|CONTEXT|QUEUE   where the fault is
//   -DFAULT=CRASH|HANG|SLOW|EXIT|PRINT|ERROR|GARBLE|CLASH|ABSENT|IDLE|NONE
//   -DICD_VERSION=2                               optional: the version of cl_khr_icd
//
// With -DCOMPUTES_WRONGLY, it accepts any kernel and runs none.
// With MOCK_IS_IDLE set, any build behaves as IDLE does.
// With MOCK_LOG set, each process that loads it adds a line to that file.
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "answers.h"

#ifdef _WIN32
#define raise(signal) (*(volatile int *)0 = 0)
#define pause() sleep(1)
#define dprintf(file, text) write(file, text, strlen(text))
#define setenv(name, value, replace) _putenv_s(name, value)
#endif

enum { LOADING, LISTING, QUERY, CONTEXT, QUEUE };
enum { NONE, CRASH, HANG, SLOW, EXIT, PRINT, ERROR, GARBLE, CLASH, ABSENT, IDLE };
enum { OUT_OF_RESOURCES = -5, OUT_OF_HOST_MEMORY = -6 };

static void *dispatch[200];
static struct { void **dispatch, *dispatch_data; } platform = {dispatch}, device = {dispatch},
                                                   object = {dispatch};

static int fault_at(int stage) {
    if (stage != STAGE) return 0;
    if (FAULT == CRASH) raise(SIGSEGV);
    if (FAULT == EXIT) exit(0);
    if (FAULT == PRINT) dprintf(1, "{\"done\": false}\n\xff no newline");
    if (FAULT == SLOW) sleep(3);
    while (FAULT == HANG) pause();
    return FAULT == ERROR ? OUT_OF_RESOURCES : 0;
}

int clGetPlatformInfo(void *self, uint32_t query, size_t room, void *out, size_t *size_out) {
    switch (query) {
    case 0x0901: TEXT("OpenCL 1.2 mock");
    case 0x0902: TEXT("Mock");
    case 0x0904: TEXT("cl_khr_icd");
    case 0x0920: TEXT("MOCK");
    }
    return INVALID_VALUE;
}

static int list_devices(void *self, uint64_t type, uint32_t room, void **out, uint32_t *count) {
    if (fault_at(LISTING)) return OUT_OF_RESOURCES;
    if (!(type & 4)) return -1;
    if (out) *out = &device;
    if (count) *count = 1;
    return 0;
}

static int device_info(void *self, uint32_t query, size_t room, void *out, size_t *size_out) {
    static const uint32_t khr_address[] = {2, 0x65, 0, 1};
    static const uint8_t uuid[16] = {0xab, [15] = 0xcd};
    if (fault_at(QUERY)) return OUT_OF_RESOURCES;
    switch (query) {
    case 0x1000: VALUE(uint64_t, 4);
    case 0x1002: VALUE(uint32_t, 500);
    case 0x102B: if (FAULT == GARBLE) TEXT("Mock \xff\xfe"); else TEXT("Mock GPU");
#ifdef COMPUTES_WRONGLY
    case 0x1028: VALUE(uint32_t, 1);  // It has a compiler.
#endif
    case 0x102F: TEXT("OpenCL 1.2");
    case 0x1030: TEXT("cl_arm_shared_virtual_memory cl_khr_device_uuid cl_khr_pci_bus_info");
    case 0x40B6: VALUE(uint64_t, 1);
    case 0x1031: VALUE(void *, &platform);
    case 0x106A: return answer(uuid, sizeof uuid, room, out, size_out);
    case 0x410F: return answer(khr_address, sizeof khr_address, room, out, size_out);
    case 0x4000: case 0x4037: raise(SIGSEGV);  // vendors' queries, which it does not advertise
    }
    return INVALID_VALUE;
}

static void *make_context(void *a, uint32_t b, void *c, void *d, void *e, int *status) {
    return (*status = fault_at(CONTEXT)) ? NULL : &object;
}

static int context_info(void *self, uint32_t query, size_t room, void *out, size_t *size_out) {
    if (query == 0x1081) VALUE(void *, &device);
    return INVALID_VALUE;
}

static void *make_queue(void *a, void *b, uint64_t c, int *status) {
    if (FAULT == ERROR && STAGE == QUEUE && getenv("MOCK_ERROR")) return *status = atoi(getenv("MOCK_ERROR")), NULL;
    return (*status = fault_at(QUEUE)) ? NULL : &object;
}

// It names a second device, which the driver that hides devices must leave out.
static int gl_devices(void *properties, uint32_t query, size_t room, void *out, size_t *size_out) {
    return answer((void *[]){&object, &device}, 2 * sizeof(void *), room, out, size_out);
}

static int succeed(void *self) { return 0; }

#ifdef COMPUTES_WRONGLY
// This stands for both clCreateBuffer and clCreateProgramWithSource.
static void *make_object(void *a, uint64_t b, void *c, void *d, int *status) {
    return *status = 0, &object;
}

static int make_kernels(void *program, uint32_t room, void **out, uint32_t *count) {
    if (out) *out = &object;
    if (count) *count = 1;
    return 0;
}

static int kernel_info(void *self, uint32_t query, size_t room, void *out, size_t *size_out) {
    VALUE(uint32_t, 1);
}

__attribute__((constructor)) static void accept_kernels(void) {
    // These release, build, set an argument, read, write and launch.
    int doing_nothing[] = {18, 29, 37, 30, 38, 48, 49, 59};
    for (int i = 0; i < 8; i++) dispatch[doing_nothing[i]] = succeed;
    dispatch[14] = dispatch[26] = make_object;
    dispatch[35] = make_kernels;
    dispatch[39] = kernel_info;
}
#endif

int clIcdGetPlatformIDsKHR(uint32_t room, void **out, uint32_t *count) {
    if (fault_at(LOADING)) return OUT_OF_RESOURCES;
    if (FAULT == ABSENT) {
        fputs("mock: the BAR is too small\n", stderr);
        if (getenv("MOCK_USES_STDOUT")) fputs("mock: no card answers\n", stdout);
        return -1001;
    }
    // This is how Intel's GPU driver answers where it finds no GPU.
    if (FAULT == IDLE || getenv("MOCK_IS_IDLE")) return OUT_OF_HOST_MEMORY;
    if (out) *out = &platform;
    if (count) *count = 1;
    return 0;
}

#if ICD_VERSION == 2
static void *function_for_platform(void *self, const char *name) {
    static const char *names[] = {"", "clGetPlatformInfo", "clGetDeviceIDs", "clGetDeviceInfo",
        "clCreateContext", "", "clRetainContext", "clReleaseContext", "clGetContextInfo",
        "clCreateCommandQueue", "clRetainCommandQueue", "clReleaseCommandQueue", [47] = "clFinish"};
    for (size_t slot = 0; slot < sizeof names / sizeof *names; slot++)
        if (names[slot] && !strcmp(name, names[slot])) return dispatch[slot];
    return NULL;
}

static int set_dispatch_data(void *self, void *data) {
    platform.dispatch_data = device.dispatch_data = object.dispatch_data = data;
    return 0;
}
#endif

void *clGetExtensionFunctionAddress(const char *name) {
#if ICD_VERSION == 2
    if (!strcmp(name, "clIcdGetFunctionAddressForPlatformKHR")) return (void *)function_for_platform;
    if (!strcmp(name, "clIcdSetPlatformDispatchDataKHR")) return (void *)set_dispatch_data;
#endif
    if (!strcmp(name, "clGetPlatformInfo")) return (void *)clGetPlatformInfo;
    return strcmp(name, "clIcdGetPlatformIDsKHR") ? NULL : (void *)clIcdGetPlatformIDsKHR;
}

__attribute__((constructor)) static void load(void) {
    // The slots of cl_icd_dispatch.
    void *first[] = {0, clGetPlatformInfo, list_devices, device_info, make_context, 0, succeed,
                     succeed, context_info, make_queue, succeed, succeed};
    memcpy(dispatch, first, sizeof first);
    dispatch[47] = succeed;  // clFinish
    dispatch[74] = gl_devices;
#if ICD_VERSION == 2
    // The tag stands in the slots of clGetPlatformIDs and clUnloadCompiler.
    dispatch[0] = dispatch[31] = (void *)0x4F50454E434C3331;
#endif
    if (FAULT == CLASH && getenv("MOCK_IS_LOADED")) abort();
    if (FAULT == CLASH) setenv("MOCK_IS_LOADED", "1", 1);
    FILE *log = getenv("MOCK_LOG") ? fopen(getenv("MOCK_LOG"), "a") : NULL;
    if (log) fprintf(log, "%d\n", getpid()), fclose(log);
}
