// An OpenCL layer that shows a program only the devices in CLPOLICY_VISIBLE, in that order.
//
// The variable holds tokens such as 9f3c0a1b2c3d4e5f.0, joined by commas: a device's fingerprint,
// and its number among the devices that have that fingerprint. opencl/devices.py has the same.
//
// Only the calls that list platforms or devices come here. The loader sends all others straight
// to the driver. The few types and constants are spelt out, so that no OpenCL header is needed.
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    SUCCESS = 0, DEVICE_NOT_FOUND = -1, OUT_OF_HOST_MEMORY = -6, INVALID_VALUE = -30,
    INVALID_DEVICE_TYPE = -31, INVALID_PLATFORM = -32, PLATFORM_NOT_FOUND = -1001,
};
enum {
    PLATFORM_VERSION = 0x0901, PLATFORM_NAME = 0x0902, DEVICE_TYPE = 0x1000, DEVICE_NAME = 0x102B,
    DEVICE_EXTENSIONS = 0x1030, DEVICE_UUID = 0x106A, CONTEXT_PLATFORM = 0x1084,
    DEVICE_BOARD_NAME = 0x4038, LAYER_API_VERSION = 0x4240, LAYER_NAME = 0x4241,
};
static const uint64_t DEFAULT_TYPE = 1, KNOWN_TYPES = 0x1F, ALL_TYPES = 0xFFFFFFFF;

typedef void *Handle;
typedef int32_t GetInfo(Handle, uint32_t, size_t, void *, size_t *);
typedef void Notify(const char *, const void *, size_t, void *);

// The first entries of cl_icd_dispatch.
typedef struct {
    int32_t (*get_platform_ids)(uint32_t, Handle *, uint32_t *);
    GetInfo *get_platform_info;
    int32_t (*get_device_ids)(Handle, uint64_t, uint32_t, Handle *, uint32_t *);
    GetInfo *get_device_info;
    Handle (*create_context)(const intptr_t *, uint32_t, const Handle *, Notify *, void *, int32_t *);
    Handle (*create_context_from_type)(const intptr_t *, uint64_t, Notify *, void *, int32_t *);
} Dispatch;

typedef struct {
    uint64_t fingerprint;
    unsigned twins_before;  // counts down as they are met
    Handle platform, device;  // null until it is found
    uint64_t type;
} Visible;

static Dispatch next, ours;
static Visible *visible;  // written only by clInitLayer and find_devices
static size_t visible_count;
static pthread_once_t found = PTHREAD_ONCE_INIT;
static _Thread_local int is_finding;  // a driver may call the loader while it lists its devices

// Returns the answer with a null after it, to be freed; or null if there is none.
static char *ask(GetInfo *get_info, Handle handle, uint32_t query, size_t *size) {
    if (get_info(handle, query, 0, NULL, size) != SUCCESS) return NULL;
    char *answer = calloc(*size + 1, 1);
    if (answer && *size && get_info(handle, query, *size, answer, NULL) != SUCCESS) {
        free(answer);
        return NULL;
    }
    return answer;
}

// Adds an answer to an FNV-1a hash.
static uint64_t hash_in(uint64_t hash, GetInfo *get_info, Handle handle, uint32_t query) {
    size_t size;
    char *answer = ask(get_info, handle, query, &size);
    if (!answer) return hash;
    if (query != DEVICE_UUID) size = strlen(answer);
    for (size_t i = 0; i < size; i++) hash = (hash ^ (unsigned char)answer[i]) * 0x100000001B3;
    free(answer);
    return hash;
}

static uint64_t fingerprint_of(Handle platform, Handle device) {
    uint64_t hash = hash_in(0xCBF29CE484222325, next.get_platform_info, platform, PLATFORM_NAME);
    hash = hash_in(hash, next.get_platform_info, platform, PLATFORM_VERSION);
    hash = hash_in(hash, next.get_device_info, device, DEVICE_NAME);
    // Some drivers crash on a query that they do not advertise.
    size_t size;
    char *extensions = ask(next.get_device_info, device, DEVICE_EXTENSIONS, &size);
    if (extensions && strstr(extensions, "cl_amd_device_attribute_query"))
        hash = hash_in(hash, next.get_device_info, device, DEVICE_BOARD_NAME);
    if (extensions && strstr(extensions, "cl_khr_device_uuid"))
        hash = hash_in(hash, next.get_device_info, device, DEVICE_UUID);
    free(extensions);
    return hash;
}

static void find_devices_of(Handle platform) {
    uint32_t count = 0;
    if (next.get_device_ids(platform, ALL_TYPES, 0, NULL, &count) != SUCCESS || !count) return;
    Handle *devices = calloc(count, sizeof *devices);
    if (!devices || next.get_device_ids(platform, ALL_TYPES, count, devices, NULL)) count = 0;
    for (uint32_t i = 0; i < count; i++) {
        uint64_t fingerprint = fingerprint_of(platform, devices[i]);
        for (Visible *v = visible; v < visible + visible_count; v++) {
            if (v->device || v->fingerprint != fingerprint || v->twins_before--) continue;
            v->platform = platform;
            v->device = devices[i];
            next.get_device_info(v->device, DEVICE_TYPE, sizeof v->type, &v->type, NULL);
        }
    }
    free(devices);
}

static void find_devices(void) {
    uint32_t count = 0;
    is_finding = 1;
    if (next.get_platform_ids(0, NULL, &count) != SUCCESS) count = 0;
    Handle *platforms = calloc(count + 1, sizeof *platforms);
    if (!platforms || !count || next.get_platform_ids(count, platforms, NULL)) count = 0;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t first = 0;  // a loader lists a platform once for each file that names it
        while (platforms[first] != platforms[i]) first++;
        if (first == i) find_devices_of(platforms[i]);
    }
    free(platforms);
    size_t kept = 0;
    for (size_t i = 0; i < visible_count; i++)
        if (visible[i].device) visible[kept++] = visible[i];
    visible_count = kept;
    is_finding = 0;
}

// Returns false for a call that a driver makes from inside find_devices.
static int is_ready(void) { return !is_finding && !pthread_once(&found, find_devices); }

static int is_first_of_its_platform(const Visible *device) {
    for (const Visible *v = visible; v < device; v++)
        if (v->platform == device->platform) return 0;
    return 1;
}

static int has_type(const Visible *device, uint64_t type) {
    if (type & DEFAULT_TYPE && is_first_of_its_platform(device)) return 1;
    return (type & device->type & ~DEFAULT_TYPE) != 0;
}

// A null platform stands for the first that has a device of the type.
static Handle platform_for(Handle platform, uint64_t type) {
    for (const Visible *v = visible; !platform && v < visible + visible_count; v++)
        if (has_type(v, type)) platform = v->platform;
    return platform;
}

static int32_t get_platform_ids(uint32_t room, Handle *platforms, uint32_t *count_out) {
    if (!is_ready()) return next.get_platform_ids(room, platforms, count_out);
    if (platforms ? !room : !count_out) return INVALID_VALUE;
    uint32_t count = 0;
    for (const Visible *v = visible; v < visible + visible_count; v++) {
        if (!is_first_of_its_platform(v)) continue;
        if (platforms && count < room) platforms[count] = v->platform;
        count++;
    }
    if (count_out) *count_out = count;
    return count ? SUCCESS : PLATFORM_NOT_FOUND;
}

static int32_t get_platform_info(Handle platform, uint32_t query, size_t room, void *answer,
                                 size_t *size_out) {
    if (!platform && is_ready() && !(platform = platform_for(NULL, ALL_TYPES)))
        return INVALID_PLATFORM;
    return next.get_platform_info(platform, query, room, answer, size_out);
}

static int32_t get_device_ids(Handle platform, uint64_t type, uint32_t room, Handle *devices,
                              uint32_t *count_out) {
    if (!is_ready()) return next.get_device_ids(platform, type, room, devices, count_out);
    if (!type || (type & ~KNOWN_TYPES && (type & ALL_TYPES) != ALL_TYPES))
        return INVALID_DEVICE_TYPE;
    if (devices ? !room : !count_out) return INVALID_VALUE;
    platform = platform_for(platform, type);
    uint32_t count = 0;
    for (const Visible *v = visible; v < visible + visible_count; v++) {
        if (v->platform != platform || !has_type(v, type)) continue;
        if (devices && count < room) devices[count] = v->device;
        count++;
    }
    if (count_out) *count_out = count;
    return count ? SUCCESS : DEVICE_NOT_FOUND;
}

// A driver would answer this from its own list, which holds the hidden devices too.
static Handle create_context_from_type(const intptr_t *properties, uint64_t type, Notify *notify,
                                       void *data, int32_t *status_out) {
    if (!is_ready()) return next.create_context_from_type(properties, type, notify, data, status_out);
    Handle platform = NULL, context = NULL;
    for (const intptr_t *pair = properties; pair && pair[0]; pair += 2)
        if (pair[0] == CONTEXT_PLATFORM) platform = (Handle)pair[1];
    uint32_t room = (uint32_t)visible_count + 1, count;
    Handle *devices = calloc(room, sizeof *devices);
    int32_t status = devices ? get_device_ids(platform, type, room, devices, &count)
                             : OUT_OF_HOST_MEMORY;
    if (status == SUCCESS)
        context = next.create_context(properties, count, devices, notify, data, &status);
    if (status_out) *status_out = status;
    free(devices);
    return context;
}

int32_t clGetLayerInfo(uint32_t query, size_t room, void *answer, size_t *size_out) {
    static const uint32_t version = 100;
    static const char name[] = "clpolicy";
    size_t size = query == LAYER_NAME ? sizeof name : sizeof version;
    if ((query != LAYER_NAME && query != LAYER_API_VERSION) || (answer && room < size))
        return INVALID_VALUE;
    if (answer) memcpy(answer, query == LAYER_NAME ? (const void *)name : &version, size);
    if (size_out) *size_out = size;
    return SUCCESS;
}

int32_t clInitLayer(uint32_t entries, const Dispatch *target, uint32_t *entries_out,
                    const Dispatch **dispatch_out) {
    const uint32_t needed = sizeof(Dispatch) / sizeof(Handle);
    const char *tokens = getenv("CLPOLICY_VISIBLE");
    // One copy of this library can serve only one loader.
    if (!target || !entries_out || !dispatch_out || entries < needed || !tokens || visible)
        return INVALID_VALUE;
    if (!(visible = calloc(strlen(tokens) / 3 + 1, sizeof *visible))) return OUT_OF_HOST_MEMORY;
    for (Visible *v = visible; tokens; tokens = strchr(tokens, ',')) {
        tokens += *tokens == ',';
        if (sscanf(tokens, "%" SCNx64 ".%u", &v->fingerprint, &v->twins_before) == 2)
            v++, visible_count++;
    }
    next = ours = *target;
    ours.get_platform_ids = get_platform_ids;
    ours.get_platform_info = get_platform_info;
    ours.get_device_ids = get_device_ids;
    ours.create_context_from_type = create_context_from_type;
    *entries_out = needed;
    *dispatch_out = &ours;
    return SUCCESS;
}

// Newer loaders reject a layer that lacks these two.
int32_t clInitLayerWithProperties(uint32_t entries, const Dispatch *target, uint32_t *entries_out,
                                  const Dispatch **dispatch_out, const uint64_t *properties) {
    (void)properties;
    return clInitLayer(entries, target, entries_out, dispatch_out);
}

int32_t clDeinitLayer(void) { return SUCCESS; }  // other threads may still be reading the list
