// A driver whose devices really compute: PoCL, with some entries of its dispatch table replaced.
// Build it with -DPOCL='"/path/of/libpocl.so"'. POCL_DEVICES says how many devices there are.
//
//   POCL_TEST_GPUS=2            the first two are GPUs, each with a name, a UUID and a PCI address
//   TEST_FAULT="0 build crash"  a device, a step (context, build, launch), and what happens there:
//                               crash, hang, error, busy, wrong (the launch is skipped), or
//                               abort (the launch is accepted, and its event ends in an error)
//   TEST_GPU_NAME="NVIDIA H100" the GPUs have this name, and nothing listed depends on the host
//   TEST_SERVER=folder          the GPUs are equal cards of NVIDIA's with 16 GiB. Card 0 refuses
//                               contexts while the file 0.busy is there; see also mock_nvml.c
//   TEST_NO_ADDRESS=1           the GPUs give no PCI address, as under Clover
//   POCL_TEST_OLD=1             the platform is of OpenCL 1.2, with only cl_khr_il_program's call
//   TEST_FAULT_IN=word          a build goes wrong only if its source holds this word
//   TEST_LOG=file               gets a line "pid step device" for each such step
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_DEVICES = 16, CPU = 2, GPU = 4, DEFAULT = 1 };
enum { NOT_FOUND = -1, NOT_AVAILABLE = -2, BUILD_FAILURE = -11, INVALID_VALUE = -30 };
enum { INVALID_OPERATION = -59, OUT_OF_RESOURCES = -5, SKIPPED = 1, ABORTED };
// The slots of cl_icd_dispatch.
enum { PLATFORM_INFO = 1, DEVICE_IDS, DEVICE_INFO, CREATE_CONTEXT, CONTEXT_FROM_TYPE, QUEUE_INFO = 12 };
enum { FROM_SOURCE = 26, BUILD = 30, PROGRAM_INFO = 32, BUILD_INFO, LAUNCH = 59 };
enum { USER_EVENT = 84, SET_STATUS, EXTENSION = 107, FROM_IL = 138, SLOTS };

typedef int Info(void *, uint32_t, size_t, void *, size_t *);
typedef int DeviceIds(void *, uint64_t, uint32_t, void **, uint32_t *);
typedef void *CreateContext(void *, uint32_t, void **, void *, void *, int *);
typedef void *FromSource(void *, uint32_t, const char **, size_t *, int *);
typedef int Build(void *, uint32_t, void **, const char *, void *, void *);
typedef int BuildInfo(void *, void *, uint32_t, size_t, void *, size_t *);
typedef int Launch(void *, void *, uint32_t, void *, void *, void *, uint32_t, void *, void *);

static void *pocl, *real[SLOTS], *platform, *devices[MOST_DEVICES], *failed_program;
static uint32_t device_count, gpu_count;

static uint32_t number_of(void *device) {
    uint32_t number = 0;
    while (number < device_count && devices[number] != device) number++;
    return number;
}

// Returns the status with which the step fails, or 0.
static int fault_in(const char *step, void *device, int error) {
    FILE *log = getenv("TEST_LOG") ? fopen(getenv("TEST_LOG"), "a") : NULL;
    if (log) fprintf(log, "%d %s %u\n", getpid(), step, number_of(device)), fclose(log);
    char where[16], what[16];
    uint32_t number;
    const char *fault = getenv("TEST_FAULT");
    if (!fault || sscanf(fault, "%u %15s %15s", &number, where, what) != 3) return 0;
    if (number != number_of(device) || strcmp(where, step)) return 0;
    if (!strcmp(what, "crash")) signal(SIGSEGV, SIG_DFL), raise(SIGSEGV);
    while (!strcmp(what, "hang")) pause();
    if (!strcmp(what, "abort")) return ABORTED;
    return !strcmp(what, "busy") ? NOT_AVAILABLE : !strcmp(what, "wrong") ? SKIPPED : error;
}

static int answer(const void *value, size_t size, size_t room, void *out, size_t *size_out) {
    if (out && room < size) return INVALID_VALUE;
    if (out) memcpy(out, value, size);
    if (size_out) *size_out = size;
    return 0;
}

#ifdef RETARGET
// PoCL 3.0's LLVM misreads or does not know the newest CPUs, so name an older one that they match.
static void retarget(void *device) {
    char **cpu = (char **)((char *)device + 0x280);  // llvm_cpu, in its struct _cl_device_id
    *cpu = strdup(__builtin_cpu_supports("avx512vl") ? "skylake-avx512"
                  : __builtin_cpu_supports("avx2")   ? "haswell"
                                                     : *cpu);
}
#else
static void retarget(void *device) { (void)device; }
#endif

static int device_ids(void *self, uint64_t type, uint32_t room, void **out, uint32_t *count) {
    if (!device_count) {
        ((DeviceIds *)real[DEVICE_IDS])(self, CPU, MOST_DEVICES, devices, &device_count);
        for (uint32_t i = 0; i < device_count; i++) retarget(devices[i]);
    }
    uint32_t found = 0;
    for (uint32_t i = 0; i < device_count; i++) {
        if (!(type & (i < gpu_count ? GPU : CPU)) && !(type & DEFAULT && !i)) continue;
        if (out && found < room) out[found] = devices[i];
        found++;
    }
    if (count) *count = found;
    return found ? 0 : NOT_FOUND;
}

static int device_info(void *device, uint32_t query, size_t room, void *out, size_t *size_out) {
    Info *ask = (Info *)real[DEVICE_INFO];
    uint32_t number = number_of(device);
    char text[4096];
    const char *posing = getenv("TEST_GPU_NAME");
    if (posing && query == 0x1002) return answer(&(uint32_t){number < gpu_count ? 132 : 16}, 4, room, out, size_out);
    // The manual shows this CPU's name, id and speed, so none of them may depend on the host.
    if (posing && number >= gpu_count) switch (query) {
    case 0x1001: return answer(&(uint32_t){0x1022}, 4, room, out, size_out);
    case 0x100A: case 0x103A: return answer(&(uint32_t){8}, 4, room, out, size_out);
    case 0x100C: return answer(&(uint32_t){3000}, 4, room, out, size_out);
    case 0x102B: return answer("AMD Ryzen 7", 12, room, out, size_out);
    case 0x102C: return answer("AuthenticAMD", 13, room, out, size_out);
    }
    if (number >= gpu_count || number == device_count) return ask(device, query, room, out, size_out);
    if (getenv("TEST_SERVER")) switch (query) {
    case 0x1001: return answer(&(uint32_t){0x10de}, 4, room, out, size_out);
    case 0x100C: return answer(&(uint32_t){2000}, 4, room, out, size_out);
    case 0x101F: return answer(&(uint64_t){16ull << 30}, 8, room, out, size_out);
    case 0x102C: return answer("NVIDIA", 7, room, out, size_out);
    case 0x1035: return answer(&(uint32_t){0}, 4, room, out, size_out);
    }
    switch (query) {
    case 0x1000: return answer(&(uint64_t){GPU}, 8, room, out, size_out);
    case 0x100C: return answer(&(uint32_t){2000 - 100 * number}, 4, room, out, size_out);
    case 0x106A: return answer((uint8_t[16]){0xab, [15] = number + 1}, 16, room, out, size_out);
    case 0x410F: return answer((uint32_t[]){0, number + 1, 0, 0}, 16, room, out, size_out);
    case 0x102B:
        if (posing) strcpy(text, posing);
        else sprintf(text, "Test GPU %u", number);
        break;
    case 0x1035: if (posing) return answer(&(uint32_t){0}, 4, room, out, size_out);
        return ask(device, query, room, out, size_out);
    case 0x102C: strcpy(text, "Test"); break;
    case 0x1030:
        ask(device, query, sizeof text - 64, text, NULL);
        strcat(text, " cl_khr_device_uuid");
        if (!getenv("TEST_NO_ADDRESS")) strcat(text, " cl_khr_pci_bus_info");
        break;
    default: return ask(device, query, room, out, size_out);
    }
    return answer(text, strlen(text) + 1, room, out, size_out);
}

static void *create_context(void *properties, uint32_t count, void **list, void *notify, void *data,
                            int *status) {
    for (uint32_t i = 0; i < count; i++) {
        int error = fault_in("context", list[i], INVALID_OPERATION);
        char busy[4096] = "";
        if (getenv("TEST_SERVER")) sprintf(busy, "%.4000s/%u.busy", getenv("TEST_SERVER"), number_of(list[i]));
        if (!access(busy, F_OK)) error = OUT_OF_RESOURCES;
        if (error && status) *status = error;
        if (error) return NULL;
    }
    return ((CreateContext *)real[CREATE_CONTEXT])(properties, count, list, notify, data, status);
}

static void *context_from_type(void *properties, uint64_t type, void *notify, void *data,
                               int *status) {
    void *list[MOST_DEVICES];
    uint32_t count;
    int error = device_ids(platform, type, MOST_DEVICES, list, &count);
    if (error && status) *status = error;
    return error ? NULL : create_context(properties, count, list, notify, data, status);
}

static int build(void *program, uint32_t count, void **list, const char *options, void *notify,
                 void *data) {
    static _Thread_local char source[1 << 16];
    const char *word = getenv("TEST_FAULT_IN");
    *source = 0;
    if (word) ((Info *)real[PROGRAM_INFO])(program, 0x1164, sizeof source, source, NULL);
    failed_program = NULL;
    if (count && (!word || strstr(source, word)) && fault_in("build", list[0], BUILD_FAILURE)) {
        failed_program = program;
        return BUILD_FAILURE;
    }
    return ((Build *)real[BUILD])(program, count, list, options, notify, data);
}

static int build_info(void *program, void *device, uint32_t query, size_t room, void *out,
                      size_t *size_out) {
    static const char log[] = "Compiling...\nerror: cannot open libdevice.bc\n1 error generated.";
    if (program == failed_program && query == 0x1183) return answer(log, sizeof log, room, out, size_out);
    return ((BuildInfo *)real[BUILD_INFO])(program, device, query, room, out, size_out);
}

static int launch(void *queue, void *kernel, uint32_t axes, void *offset, void *global, void *local,
                  uint32_t waits, void *events, void *event) {
    void *device = NULL;
    ((Info *)real[QUEUE_INFO])(queue, 0x1091, sizeof device, &device, NULL);
    int error = fault_in("launch", device, INVALID_OPERATION);
    if (error == ABORTED) {
        void *context = NULL, **made = event;
        ((Info *)real[QUEUE_INFO])(queue, 0x1090, sizeof context, &context, NULL);
        *made = ((void *(*)(void *, int *))real[USER_EVENT])(context, &error);
        return ((int (*)(void *, int))real[SET_STATUS])(*made, OUT_OF_RESOURCES);
    }
    if (error) return error == SKIPPED ? 0 : error;
    return ((Launch *)real[LAUNCH])(queue, kernel, axes, offset, global, local, waits, events, event);
}

static int old_platform_info(void *self, uint32_t query, size_t room, void *out, size_t *size_out) {
    if (query == 0x0901) return answer("OpenCL 1.2 old", 15, room, out, size_out);
    return ((Info *)real[PLATFORM_INFO])(self, query, room, out, size_out);
}

static int nvidias_platform_info(void *self, uint32_t query, size_t room, void *out, size_t *size_out) {
    if (query == 0x0902) return answer("NVIDIA CUDA", 12, room, out, size_out);
    return ((Info *)real[PLATFORM_INFO])(self, query, room, out, size_out);
}

// This PoCL reads no SPIR-V, so every module stands for one kernel.
static void *from_il(void *context, const void *code, size_t size, int *status) {
    (void)code, (void)size;
    const char *source = "kernel void from_il() {}";
    return ((FromSource *)real[FROM_SOURCE])(context, 1, &source, NULL, status);
}

static void *old_extension(void *self, const char *name) {
    if (!strcmp(name, "clCreateProgramWithILKHR")) return from_il;
    return ((void *(*)(void *, const char *))real[EXTENSION])(self, name);
}

void *clGetExtensionFunctionAddress(const char *name) {
    return ((void *(*)(const char *))dlsym(pocl, "clGetExtensionFunctionAddress"))(name);
}

__attribute__((constructor)) static void load(void) {
    unsetenv("POCL_KERNEL_CACHE");  // a health check turns it off, and would take a second each time
    if (!(pocl = dlopen(POCL, RTLD_NOW))) fputs(dlerror(), stderr), abort();
    gpu_count = getenv("POCL_TEST_GPUS") ? atoi(getenv("POCL_TEST_GPUS")) : 0;
    ((int (*)(uint32_t, void **, uint32_t *))clGetExtensionFunctionAddress("clIcdGetPlatformIDsKHR"))(
        1, &platform, NULL);
    void **table = *(void ***)platform;
    memcpy(real, table, sizeof real);
    table[DEVICE_IDS] = device_ids;
    table[DEVICE_INFO] = device_info;
    table[CREATE_CONTEXT] = create_context;
    table[CONTEXT_FROM_TYPE] = context_from_type;
    table[BUILD] = build;
    table[BUILD_INFO] = build_info;
    table[LAUNCH] = launch;
    if (getenv("TEST_GPU_NAME")) table[PLATFORM_INFO] = nvidias_platform_info;
    if (!getenv("POCL_TEST_OLD")) return;
    table[PLATFORM_INFO] = old_platform_info;
    table[EXTENSION] = old_extension;
    table[FROM_IL] = NULL;
}
