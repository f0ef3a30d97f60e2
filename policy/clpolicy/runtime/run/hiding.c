// The hiding driver: an OpenCL driver that loads the real ones, and shows a program only some of
// their devices.
//
// A *loader* is the library that programs know as OpenCL. It loads drivers, and passes each call on
// to the driver that owns the call's object. For `clpolicy run`, steering.py tells loaders of this
// driver alone, and sets two variables for it:
//
//   CLPOLICY_DRIVERS  The real drivers' libraries, joined by colons.
//   CLPOLICY_VISIBLE  The devices to show, in order, such as 9f3c0a1b2c3d4e5f.0,77aa0b1c2d3e4f50.1
//
// Each device is given by its *fingerprint*, which is a hash of its names, and by a number. Equal
// cards can have the same fingerprint. They are *twins*, and the number counts among them from 0.
// opencl/devices.py computes the same fingerprints and numbers, and the two must agree.
//
// This driver wraps no objects. A loader gets the real drivers' own platforms, so nearly every call
// goes straight to the real driver. Every OpenCL object begins with a pointer to its driver's
// *dispatch table*, and only the three calls that give out devices are replaced in those tables.
//
// The few types and constants are spelt out, so that building needs no OpenCL header. As in
// OpenCL's own calls, `room` is the capacity of the caller's buffer, and a pointer for a result may
// be null.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// OpenCL's status codes and queries. Their names in its headers start with CL_.
enum {
    SUCCESS = 0, DEVICE_NOT_FOUND = -1, INVALID_VALUE = -30,
    INVALID_DEVICE_TYPE = -31, INVALID_PLATFORM = -32, PLATFORM_NOT_FOUND = -1001,
};
enum {
    PLATFORM_VERSION = 0x0901, PLATFORM_NAME = 0x0902, DEVICE_TYPE = 0x1000, DEVICE_NAME = 0x102B,
    DEVICE_EXTENSIONS = 0x1030, DEVICE_UUID = 0x106A, CONTEXT_PLATFORM = 0x1084,
    DEVICE_BOARD_NAME = 0x4038,
};
enum { MOST_PLATFORMS = 64, MOST_DEVICES = 1024 };
// Masks of device types: CL_DEVICE_TYPE_DEFAULT, all bits that OpenCL defines, and
// CL_DEVICE_TYPE_ALL.
static const uint64_t DEFAULT_TYPE = 1, KNOWN_TYPES = 0x1F, ALL_TYPES = 0xFFFFFFFF;

typedef struct Object *Handle;  // A platform, a device or a context.
typedef void (*Function)(void);  // Any function. It is cast to its real type before a call.
typedef void Notify(const char *, const void *, size_t, void *);  // A context's error callback.
typedef int32_t GetInfo(Handle, uint32_t, size_t, void *, size_t *);
typedef int32_t GetGlInfo(const intptr_t *, uint32_t, size_t, void *, size_t *);
typedef Function LookUp(const char *);  // A driver's clGetExtensionFunctionAddress.

// The start of a dispatch table, which the headers call cl_icd_dispatch.
typedef struct {
    Function get_platform_ids;
    GetInfo *get_platform_info;
    int32_t (*get_device_ids)(Handle, uint64_t, uint32_t, Handle *, uint32_t *);
    GetInfo *get_device_info;
    Handle (*create_context)(const intptr_t *, uint32_t, const Handle *, Notify *, void *, int32_t *);
    Handle (*create_context_from_type)(const intptr_t *, uint64_t, Notify *, void *, int32_t *);
    Function others[68];  // The entries in between, which this driver leaves alone.
    GetGlInfo *get_gl_context_info;
} Dispatch;
struct Object { Dispatch *dispatch; };

// One device of CLPOLICY_VISIBLE.
typedef struct {
    uint64_t fingerprint;
    unsigned twins_before;  // How many twins are still to be passed over. It counts down.
    Handle platform, device;  // These are null until the device is found.
    uint64_t type;
    // These two are the real driver's own functions, saved before its table is changed.
    LookUp *look_up;
    GetGlInfo *get_gl_context_info;
} Visible;

// The devices to show, best first. `end` points past the last. Only `start` writes these, and it
// runs once, so all other functions can read them without a lock.
static Visible visible[MOST_DEVICES], *end = visible;
// The platform of the driver in pyopencl's wheel. Only `cover_the_wheels_driver` writes this.
static Handle wheel_platform;
static pthread_once_t started = PTHREAD_ONCE_INIT, covered = PTHREAD_ONCE_INIT;
// A real driver may call a loader while it lists its devices, and the loader then calls us. Waiting
// for `started` at that point would deadlock, so such a call is answered with nothing.
static _Thread_local bool is_starting;

// The three calls that take the place of a real driver's.

// Returns the platform in a context's list of properties, or null if the list names none.
static Handle platform_in(const intptr_t *properties) {
    for (const intptr_t *pair = properties; pair && pair[0]; pair += 2)
        if (pair[0] == CONTEXT_PLATFORM) return (Handle)pair[1];
    return NULL;
}

// Returns the first visible device of a platform, or null if it has none. A null platform stands
// for any, so it gives the best device of all.
static const Visible *first_visible_on(Handle platform) {
    for (const Visible *v = visible; v < end; v++)
        if (v->platform == platform || !platform) return v;
    return NULL;
}

// Replaces clGetDeviceIDs. A platform's default device is the first of its visible ones.
static int32_t get_device_ids(Handle platform, uint64_t type, uint32_t room, Handle *devices,
                              uint32_t *count_out) {
    // A mask with unknown bits is invalid, unless it is the mask for all types.
    if (!type || (type & ~KNOWN_TYPES && (type & ALL_TYPES) != ALL_TYPES))
        return INVALID_DEVICE_TYPE;
    if (devices ? !room : !count_out) return INVALID_VALUE;
    const Visible *first = first_visible_on(platform);
    uint32_t count = 0;
    for (const Visible *v = first; first && v < end; v++) {
        bool has_type = (type & DEFAULT_TYPE && v == first) || type & v->type & ~DEFAULT_TYPE;
        if (v->platform != first->platform || !has_type) continue;
        if (devices && count < room) devices[count] = v->device;
        count++;
    }
    if (count_out) *count_out = count;
    return count ? SUCCESS : DEVICE_NOT_FOUND;
}

// Replaces clCreateContextFromType, which would otherwise put hidden devices into the context.
static Handle create_context_from_type(const intptr_t *properties, uint64_t type, Notify *notify,
                                       void *data, int32_t *status_out) {
    Handle devices[MOST_DEVICES], platform = platform_in(properties), context = NULL;
    uint32_t count;
    int32_t status = get_device_ids(platform, type, MOST_DEVICES, devices, &count);
    // Where no platform is named, any that has such a device will do.
    for (const Visible *v = visible; !platform && status == DEVICE_NOT_FOUND && v < end; v++)
        status = get_device_ids(v->platform, type, MOST_DEVICES, devices, &count);
    if (status == SUCCESS)
        context = devices[0]->dispatch->create_context(properties, count, devices, notify, data,
                                                       &status);
    if (status_out) *status_out = status;
    return context;
}

// Replaces clGetGLContextInfoKHR. Both of its queries answer with devices, so this asks the real
// driver, and removes the hidden devices from the answer.
static int32_t get_gl_context_info(const intptr_t *properties, uint32_t query, size_t room,
                                   void *answer, size_t *size_out) {
    Handle devices[MOST_DEVICES];
    size_t size = 0, kept = 0;
    const Visible *first = first_visible_on(platform_in(properties));
    if (first && first->get_gl_context_info) {
        int32_t status = first->get_gl_context_info(properties, query, sizeof devices, devices, &size);
        if (status != SUCCESS) return status;
    }
    for (size_t i = 0; i < size / sizeof *devices && i < MOST_DEVICES; i++) {
        const Visible *v = visible;
        while (v < end && v->device != devices[i]) v++;
        if (v < end) devices[kept++] = v->device;
    }
    if (answer && room < kept * sizeof *devices) return INVALID_VALUE;
    if (answer) memcpy(answer, devices, kept * sizeof *devices);
    if (size_out) *size_out = kept * sizeof *devices;
    return SUCCESS;
}

// Writes the three calls above into a real driver's table. Returns false if that is not allowed.
static bool replace_calls(Dispatch *table) {
    uintptr_t page = (uintptr_t)table & -(uintptr_t)sysconf(_SC_PAGESIZE);
    // Some drivers' tables are read-only, so the pages are made writable first.
    if (mprotect((void *)page, (uintptr_t)(table + 1) - page, PROT_READ | PROT_WRITE)) return false;
    table->get_device_ids = get_device_ids;
    table->create_context_from_type = create_context_from_type;
    if (table->get_gl_context_info) table->get_gl_context_info = get_gl_context_info;
    return true;
}

// Finding the devices.

// Makes a query, and returns the answer with a zero byte after it. The caller must free the answer.
// Returns null if the query fails.
static char *ask(GetInfo *get_info, Handle handle, uint32_t query, size_t *size) {
    if (get_info(handle, query, 0, NULL, size) != SUCCESS) return NULL;
    char *answer = calloc(*size + 1, 1);
    if (answer && *size && get_info(handle, query, *size, answer, NULL) != SUCCESS) {
        free(answer);
        return NULL;
    }
    return answer;
}

// Returns an FNV-1a hash with a query's answer added. A query that fails adds nothing.
static uint64_t hash_answer(uint64_t hash, GetInfo *get_info, Handle handle, uint32_t query) {
    size_t size;
    char *answer = ask(get_info, handle, query, &size);
    if (!answer) return hash;
    // A UUID is raw bytes. The other answers are texts, which end at their first zero byte.
    if (query != DEVICE_UUID) size = strlen(answer);
    for (size_t i = 0; i < size; i++) hash = (hash ^ (unsigned char)answer[i]) * 0x100000001B3;
    free(answer);
    return hash;
}

// Hashes the names of a device and its platform, and the UUID if there is one.
static uint64_t fingerprint_of(Handle platform, Handle device) {
    GetInfo *of_platform = platform->dispatch->get_platform_info;
    GetInfo *of_device = device->dispatch->get_device_info;
    uint64_t hash = hash_answer(0xCBF29CE484222325, of_platform, platform, PLATFORM_NAME);
    hash = hash_answer(hash, of_platform, platform, PLATFORM_VERSION);
    hash = hash_answer(hash, of_device, device, DEVICE_NAME);
    // Some drivers crash on a query that they do not advertise.
    size_t size;
    char *extensions = ask(of_device, device, DEVICE_EXTENSIONS, &size);
    if (extensions && strstr(extensions, "cl_amd_device_attribute_query"))
        hash = hash_answer(hash, of_device, device, DEVICE_BOARD_NAME);
    if (extensions && strstr(extensions, "cl_khr_device_uuid"))
        hash = hash_answer(hash, of_device, device, DEVICE_UUID);
    free(extensions);
    return hash;
}

// Lists a real platform's devices, and fills in the entries of `visible` that stand for them.
static void find_devices_of(Handle platform, LookUp *look_up) {
    Handle devices[MOST_DEVICES];
    uint32_t count = 0;
    if (platform->dispatch->get_device_ids(platform, ALL_TYPES, MOST_DEVICES, devices, &count)) return;
    for (uint32_t i = 0; i < count && i < MOST_DEVICES; i++) {
        uint64_t fingerprint = fingerprint_of(platform, devices[i]);
        for (Visible *v = visible; v < end; v++) {
            // Each twin that is met counts an unfilled entry down, until the entry's own is met.
            if (v->device || v->fingerprint != fingerprint || v->twins_before--) continue;
            v->platform = platform;
            v->device = devices[i];
            v->look_up = look_up;
            v->get_gl_context_info = platform->dispatch->get_gl_context_info;
            v->device->dispatch->get_device_info(v->device, DEVICE_TYPE, sizeof v->type, &v->type, NULL);
        }
    }
}

// Loads a real driver as a loader does, and stores its `look_up` and up to `room` of its platforms.
// Returns the number of platforms stored, which is 0 if the driver cannot be loaded or has none.
static uint32_t open_driver(const char *name, LookUp **look_up, uint32_t room, Handle *platforms) {
    void *library = room ? dlopen(name, RTLD_LAZY) : NULL;
    void *symbol = library ? dlsym(library, "clGetExtensionFunctionAddress") : NULL;
    memcpy(look_up, &symbol, sizeof symbol);  // ISO C cannot cast a `void *` to a function.
    Function list = symbol ? (*look_up)("clIcdGetPlatformIDsKHR") : NULL;
    uint32_t count = 0;
    if (!list || ((int32_t(*)(uint32_t, Handle *, uint32_t *))list)(0, NULL, &count) || !count) return 0;
    if (count > room) count = room;
    return ((int32_t(*)(uint32_t, Handle *, uint32_t *))list)(count, platforms, NULL) ? 0 : count;
}

// Reads the two variables, finds the visible devices in the real drivers, and hides the others.
static void start(void) {
    const char *token = getenv("CLPOLICY_VISIBLE"), *drivers = getenv("CLPOLICY_DRIVERS");
    for (; token && end < visible + MOST_DEVICES; token = strchr(token, ',')) {
        token += *token == ',';  // Step over the comma that ends the previous device.
        // The entry is kept only if both of its numbers were read.
        end += sscanf(token, "%" SCNx64 ".%u", &end->fingerprint, &end->twins_before) == 2;
    }

    // All devices are found before any table is changed, since platforms may share a table.
    Handle platforms[MOST_PLATFORMS];
    uint32_t count = 0;
    char *names = strdup(drivers ? drivers : ""), *rest = NULL;
    is_starting = true;
    for (char *name = names ? strtok_r(names, ":", &rest) : NULL; name; name = strtok_r(NULL, ":", &rest)) {
        LookUp *look_up;
        uint32_t more = open_driver(name, &look_up, MOST_PLATFORMS - count, platforms + count);
        for (; more; more--, count++) {
            // Two names may stand for one library. Its devices must not be counted again as twins.
            uint32_t first = 0;
            while (platforms[first] != platforms[count]) first++;
            if (first == count) find_devices_of(platforms[count], look_up);
        }
    }
    is_starting = false;
    free(names);

    // Drop a device that was not found, or whose driver could not be made to hide its others.
    Visible *kept = visible;
    for (Visible *v = visible; v < end; v++)
        if (v->device && replace_calls(v->platform->dispatch)) *kept++ = *v;
    end = kept;
}

// Returns true if this address of code lies in the loader that comes with pyopencl's wheel.
static bool is_in_the_wheels_loader(const void *address) {
    Dl_info found;
    const char *file = dladdr(address, &found) && found.dli_fname ? found.dli_fname : "";
    return strstr(file, "/pyopencl/.libs/") || strstr(file, "/pyopencl.libs/");
}

// The loader in pyopencl's wheel also loads that wheel's PoCL, whatever it is told. So this opens
// that driver too, and replaces its calls even if none of its devices is to be shown.
static void cover_the_wheels_driver(void) {
    const char *home = getenv("PYOPENCL_HOME");
    char path[2 * PATH_MAX], name[NAME_MAX + 1];
    FILE *icd = NULL;
    if (home && snprintf(path, PATH_MAX, "%s/.libs/pocl.icd", home) < PATH_MAX) icd = fopen(path, "re");
    if (!icd) return;
    LookUp *look_up;
    Handle platform;
    if (fscanf(icd, "%255[^\n]", name) == 1) {
        snprintf(path, sizeof path, "%s/.libs/%s", home, name);
        if (open_driver(path, &look_up, 1, &platform)) wheel_platform = platform;
    }
    if (wheel_platform && !first_visible_on(wheel_platform))
        replace_calls(wheel_platform->dispatch);
    fclose(icd);
}

// What a loader calls.

// Lists each platform that has a visible device once, with the best device's platform first.
int32_t clIcdGetPlatformIDsKHR(uint32_t room, Handle *platforms, uint32_t *count_out) {
    if (platforms ? !room : !count_out) return INVALID_VALUE;
    uint32_t count = 0;
    if (!is_starting && !pthread_once(&started, start)) {
        bool lists_the_wheels = is_in_the_wheels_loader(__builtin_return_address(0));
        if (lists_the_wheels) pthread_once(&covered, cover_the_wheels_driver);
        for (const Visible *v = visible; v < end; v++) {
            // The wheel's loader lists the wheel's platform by itself, and must not get it twice.
            if (v != first_visible_on(v->platform) ||
                (lists_the_wheels && v->platform == wheel_platform))
                continue;
            if (platforms && count < room) platforms[count] = v->platform;
            count++;
        }
    }
    if (count_out) *count_out = count;
    return count ? SUCCESS : PLATFORM_NOT_FOUND;
}

// Passes clGetPlatformInfo on to the real driver of the platform.
static int32_t get_platform_info(Handle platform, uint32_t query, size_t room, void *answer,
                                 size_t *size_out) {
    if (!platform) return INVALID_PLATFORM;
    return platform->dispatch->get_platform_info(platform, query, room, answer, size_out);
}

// Under version 2 of cl_khr_icd, a loader builds a dispatch table of its own through the next two
// functions. They pass each request on to the real driver, except for the three replaced calls.
static Function function_for_platform(Handle platform, const char *name) {
    const Visible *first = first_visible_on(platform);
    Function real = first ? first->look_up("clIcdGetFunctionAddressForPlatformKHR") : NULL;
    Function found = real ? ((Function(*)(Handle, const char *))real)(platform, name) : NULL;
    if (!strcmp(name, "clGetDeviceIDs")) return (Function)get_device_ids;
    if (!strcmp(name, "clCreateContextFromType")) return (Function)create_context_from_type;
    return found && !strcmp(name, "clGetGLContextInfoKHR") ? (Function)get_gl_context_info : found;
}

static int32_t set_dispatch_data(Handle platform, void *data) {
    const Visible *first = first_visible_on(platform);
    Function real = first ? first->look_up("clIcdSetPlatformDispatchDataKHR") : NULL;
    return real ? ((int32_t(*)(Handle, void *))real)(platform, data) : INVALID_PLATFORM;
}

// Loaders look their entry points up here. Some also look for them by name in the library itself,
// which is why clIcdGetPlatformIDsKHR and clGetPlatformInfo are exported.
Function clGetExtensionFunctionAddress(const char *name) {
    if (!name) return NULL;
    if (!strcmp(name, "clIcdGetPlatformIDsKHR")) return (Function)clIcdGetPlatformIDsKHR;
    if (!strcmp(name, "clGetPlatformInfo")) return (Function)get_platform_info;
    if (!strcmp(name, "clIcdGetFunctionAddressForPlatformKHR")) return (Function)function_for_platform;
    if (!strcmp(name, "clIcdSetPlatformDispatchDataKHR")) return (Function)set_dispatch_data;
    if (!strcmp(name, "clGetGLContextInfoKHR")) return (Function)get_gl_context_info;
    // Any other name is an extension's, and the first real driver that knows it answers.
    if (is_starting || pthread_once(&started, start)) return NULL;
    Function found = NULL;
    for (const Visible *v = visible; v < end && !found; v++) found = v->look_up(name);
    return found;
}

int32_t clGetPlatformInfo(Handle platform, uint32_t query, size_t room, void *answer, size_t *size_out) {
    return get_platform_info(platform, query, room, answer, size_out);
}
