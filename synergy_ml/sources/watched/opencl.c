/* Watches an OpenCL program, as a layer that the ICD loader takes from OPENCL_LAYERS.
 *
 * Queues get profiling, unseen by the program, and each launch an event that our thread reads.
 * The numbers are those of the OpenCL specification and of its table of calls. */
#include "sender.h"

#include <search.h>

enum { GET_DEVICE = 3, CREATE_QUEUE = 9, GET_QUEUE = 12, BUILD = 30, GET_PROGRAM = 32, GET_BUILD = 33, SET_ARGUMENT = 38,
       GET_KERNEL = 39, GET_EVENT = 42, RETAIN_EVENT = 43, RELEASE_EVENT = 44, GET_TIMES = 45, ENQUEUE = 59,
       ENQUEUE_TASK = 60, CREATE_QUEUE_WITH = 123, MOST_CALLS = 256 };
enum { LAYER_API_VERSION = 0x4240, FIRST_LOADERS_API_VERSION = 1, OUT_OF_ORDER = 1, PROFILING = 2, INVALID_VALUE = -30,
       NO_PROFILING_INFO = -7, QUEUE_DEVICE = 0x1091, QUEUE_PROPERTIES = 0x1093, QUEUE_ARRAY = 0x1098,
       PROGRAM_SOURCE = 0x1164, BUILD_OPTIONS = 0x1182,
       KERNEL_NAME = 0x1190, KERNEL_ARGUMENTS = 0x1191, KERNEL_PROGRAM = 0x1194, EVENT_QUEUE = 0x11d0,
       EVENT_STATUS = 0x11d3, QUEUED = 0x1280, STARTED = 0x1282, ENDED = 0x1283, PCI_ADDRESS = 0x410f,
       NVIDIA_BUS = 0x4008, NVIDIA_SLOT = 0x4009, NVIDIA_DOMAIN = 0x400a, AMD_TOPOLOGY = 0x4037 };
enum { MOST_PENDING = 1 << 16, VALUES = 1 << 14, VALUE_BYTES = 64, MOST_PROPERTIES = 32, PROGRAMS = 4093 };

typedef struct { void *queue; int is_unprofiled; size_t size; uint64_t properties[MOST_PROPERTIES]; } Asked; /* by the program */
typedef struct { Launch launch; void *event, *line; } Pending; /* those of a line end in order */
typedef struct { void *kernel; uint32_t position, size; char bytes[VALUE_BYTES]; } Value;

static void *next[MOST_CALLS], *layer[MOST_CALLS];
static void *queues; /* a tree of Asked */
static pthread_mutex_t finding = PTHREAD_MUTEX_INITIALIZER;
static atomic_int has_begun, builds[PROGRAMS];
static Buffer pending; /* under `adding`, as are the values */
static Value values[VALUES];

#define CALL(call, types, ...) ((int(*) types)next[call])(__VA_ARGS__)

static int get(int call, void *object, uint32_t what, size_t size, void *value, size_t *needed) {
    return CALL(call, (void *, uint32_t, size_t, void *, size_t *), object, what, size, value, needed);
}

#define GET(call, object, what, value) get(call, object, what, sizeof(value), &(value), NULL)

static int has_stopped(void) { return has_begun && watching < 0; }

static int by_queue(const void *one, const void *other) { return memcmp(one, other, sizeof(void *)); }

/* It replaces an earlier queue that had this address. */
static void *remember(Asked asked) {
    Asked *copy = asked.queue ? malloc(sizeof asked) : NULL;
    if (!copy) return asked.queue;
    *copy = asked;
    pthread_mutex_lock(&finding);
    Asked **kept = tsearch(copy, &queues, by_queue);
    if (kept && *kept != copy) free(*kept), *kept = copy;
    pthread_mutex_unlock(&finding);
    return asked.queue;
}

static Asked asked_of(void *queue) {
    pthread_mutex_lock(&finding);
    Asked **kept = tfind(&queue, &queues, by_queue), asked = kept ? **kept : (Asked){0};
    pthread_mutex_unlock(&finding);
    return asked;
}

static void *create_queue(void *context, void *device, uint64_t flags, int *error) {
    void *(*create)(void *, void *, uint64_t, int *) = next[CREATE_QUEUE];
    void *queue = create(context, device, has_stopped() ? flags : flags | PROFILING, error);
    return remember((Asked){.queue = queue, .is_unprofiled = !(flags & PROFILING)});
}

static void *create_queue_with(void *context, void *device, const uint64_t *given, int *error) {
    void *(*create)(void *, void *, const uint64_t *, int *) = next[CREATE_QUEUE_WITH];
    uint64_t properties[MOST_PROPERTIES + 2] = {QUEUE_PROPERTIES}, size = 2, at = 0;
    for (; given && given[at] && at < MOST_PROPERTIES - 2; at += 2) {
        if (given[at] == QUEUE_PROPERTIES) properties[1] = given[at + 1];
        else properties[size] = given[at], properties[size + 1] = given[at + 1], size += 2;
    }
    Asked asked = {.is_unprofiled = 1, .size = given ? (at + 1) * sizeof *given : 0};
    if (given) memcpy(asked.properties, given, asked.size);
    if (!(has_stopped() || properties[1] & PROFILING || (given && given[at])))
        properties[1] |= PROFILING, asked.queue = create(context, device, properties, error);
    return remember(asked.queue ? asked : (Asked){.queue = create(context, device, given, error)});
}

static int get_queue(void *queue, uint32_t what, size_t size, void *value, size_t *needed) {
    Asked asked = asked_of(queue);
    if (what == QUEUE_ARRAY && asked.is_unprofiled && !get(GET_QUEUE, queue, what, 0, NULL, needed)) {
        if (needed) *needed = asked.size;
        if (value && size < asked.size) return INVALID_VALUE;
        if (value) memcpy(value, asked.properties, asked.size);
        return 0;
    }
    int error = get(GET_QUEUE, queue, what, size, value, needed);
    if (!error && value && what == QUEUE_PROPERTIES && asked.is_unprofiled) *(uint64_t *)value &= ~PROFILING;
    return error;
}

static int get_times(void *event, uint32_t what, size_t size, void *value, size_t *needed) {
    void *queue = NULL;
    GET(GET_EVENT, event, EVENT_QUEUE, queue);
    return asked_of(queue).is_unprofiled ? NO_PROFILING_INFO : get(GET_TIMES, event, what, size, value, needed);
}

static Value *value_of(void *kernel, uint32_t position) {
    return &values[(hash_on(0, &kernel, sizeof kernel) + position) % VALUES];
}

static int set_argument(void *kernel, uint32_t position, size_t size, const void *bytes) {
    int error = CALL(SET_ARGUMENT, (void *, uint32_t, size_t, const void *), kernel, position, size, bytes);
    if (error || has_stopped()) return error;
    Value value = {kernel, position, bytes && size <= VALUE_BYTES ? size : 0, ""};
    memcpy(value.bytes, bytes ?: "", value.size);
    pthread_mutex_lock(&adding);
    *value_of(kernel, position) = value;
    pthread_mutex_unlock(&adding);
    return 0;
}

static void tell_arguments(void *kernel, const Launch *launch) {
    uint32_t positions = 0;
    Arguments arguments;
    GET(GET_KERNEL, kernel, KERNEL_ARGUMENTS, positions);
    begin_arguments(&arguments, launch);
    pthread_mutex_lock(&adding);
    for (uint32_t position = 0; position < positions; position++) {
        const Value *value = value_of(kernel, position);
        add_argument(&arguments, value->bytes, value->kernel == kernel && value->position == position ? value->size : 0);
    }
    pthread_mutex_unlock(&adding);
    tell(ARGUMENTS, launch->kernel, arguments.bytes, arguments.size);
}

/* Counted, since a program may be built again, or get an earlier one's address. */
static int build(void *program, uint32_t number, const void *devices, const char *options, void *notify, void *data) {
    builds[(uintptr_t)program % PROGRAMS]++;
    return CALL(BUILD, (void *, uint32_t, const void *, const char *, void *, void *), program, number, devices, options, notify, data);
}

/* Once for each build, as kernels of several may share a name. */
static void tell_source(void *kernel, void *device, uint64_t key) {
    void *program = NULL;
    size_t size = 0;
    if (GET(GET_KERNEL, kernel, KERNEL_PROGRAM, program)) return;
    uint64_t times = count(hash_on(key + builds[(uintptr_t)program % PROGRAMS], &program, sizeof program));
    if (times > 1 || get(GET_PROGRAM, program, PROGRAM_SOURCE, 0, NULL, &size)) return;
    char options[8192] = "", *source = calloc(size + 1, 1);
    CALL(GET_BUILD, (void *, void *, uint32_t, size_t, void *, size_t *), program, device, BUILD_OPTIONS, sizeof options - 1, options, NULL);
    if (source && !get(GET_PROGRAM, program, PROGRAM_SOURCE, size, source, NULL) && *source)
        tell_text(SOURCE, key, source), tell_text(OPTIONS, key, options);
    free(source);
}

static uint32_t device_number(void *device) {
    uint32_t number = hash_on(DEVICE, &device, sizeof device), pci[4] = {0};
    uint8_t amd[24];
    char address[64] = "";
    if (count(number) > 1) return number;
    int is_known = !GET(GET_DEVICE, device, PCI_ADDRESS, pci);
    if (!is_known && !GET(GET_DEVICE, device, NVIDIA_BUS, pci[1]) && !GET(GET_DEVICE, device, NVIDIA_SLOT, pci[2]))
        GET(GET_DEVICE, device, NVIDIA_DOMAIN, pci[0]), pci[3] = pci[2] & 7, pci[2] >>= 3, is_known = 1;
    if (!is_known && !GET(GET_DEVICE, device, AMD_TOPOLOGY, amd))
        pci[1] = amd[21], pci[2] = amd[22], pci[3] = amd[23], is_known = 1;
    if (is_known) snprintf(address, sizeof address, "%04x:%02x:%02x.%x", pci[0], pci[1], pci[2], pci[3]);
    tell_text(DEVICE, number, address);
    return number;
}

/* `launch` has its sizes and the time of its call. The event is ours to release. */
static void follow(void *queue, void *kernel, void *event, Launch launch) {
    static atomic_uint launched;
    void *device = NULL;
    uint64_t flags = 0;
    char name[4096] = "(unnamed)";
    get(GET_KERNEL, kernel, KERNEL_NAME, sizeof name, name, NULL);
    GET(GET_QUEUE, queue, QUEUE_DEVICE, device), GET(GET_QUEUE, queue, QUEUE_PROPERTIES, flags);
    launch.kernel = kernel_named(name), launch.device = device_number(device), launch.number = ++launched;
    if (!profiles) tell_launch(&launch);
    else tell_source(kernel, device, launch.kernel);
    if (wants_arguments(launch.kernel, &launch)) tell_arguments(kernel, &launch);
    pthread_mutex_lock(&adding);
    int is_kept = watching > 0 && pending.size < MOST_PENDING * sizeof(Pending)
                  && append(&pending, &(Pending){launch, event, flags & OUT_OF_ORDER ? event : queue}, sizeof(Pending), "", 0);
    lost += !is_kept;
    pthread_mutex_unlock(&adding);
    if (is_kept) return;
    if (profiles) launch.end_ns = launch.start_ns, tell_launch(&launch); /* it only counts */
    CALL(RELEASE_EVENT, (void *), event);
}

static void begin(void) {
    begin_watching();
    atexit(at_exit); /* after the driver's own, so that it runs before them */
    has_begun = 1;
}

static int is_watched(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, begin);
    return watching > 0;
}

static int enqueue(void *queue, void *kernel, uint32_t axes, const size_t *offset, const size_t *global,
                   const size_t *local, uint32_t waits, const void *earlier, void **event) {
    int follows = is_watched() && global;
    void *own = NULL;
    Launch launch = {.start_ns = now_ns()};
    int error = CALL(ENQUEUE, (void *, void *, uint32_t, const size_t *, const size_t *, const size_t *, uint32_t, const void *, void **),
                     queue, kernel, axes, offset, global, local, waits, earlier, event || !follows ? event : &own);
    if (error || !follows || !(event ? *event : own)) return error;
    for (uint32_t axis = 0; axis < 3; axis++) { /* with no block given, the grid counts threads */
        size_t block = local && axis < axes && local[axis] ? local[axis] : 1;
        size_t grid = axis < axes ? (global[axis] + block - 1) / block : 1;
        launch.grid[axis] = grid < UINT32_MAX ? grid : UINT32_MAX, launch.block[axis] = local ? block : 0;
    }
    if (event) CALL(RETAIN_EVENT, (void *), own = *event);
    follow(queue, kernel, own, launch);
    return 0;
}

static int enqueue_task(void *queue, void *kernel, uint32_t waits, const void *earlier, void **event) {
    const size_t one = 1; /* as the specification defines a task */
    return enqueue(queue, kernel, 1, NULL, &one, &one, waits, earlier, event);
}

static void tell_ended(Pending *each) {
    int64_t queued = 0, started = 0, ended = 0, seen_ns = now_ns();
    int error = GET(GET_TIMES, each->event, QUEUED, queued) || GET(GET_TIMES, each->event, STARTED, started)
                || GET(GET_TIMES, each->event, ENDED, ended) || !started || ended < started;
    int64_t end_ns = each->launch.start_ns + ended - queued; /* the device has a clock of its own */
    each->launch.end_ns = error || end_ns > seen_ns || ended < queued ? seen_ns : end_ns;
    each->launch.start_ns = each->launch.end_ns - (error ? 0 : ended - started);
    tell_launch(&each->launch);
}

static void collect(int is_last) {
    pthread_mutex_lock(&adding);
    Buffer taken = pending;
    pending = (Buffer){0};
    pthread_mutex_unlock(&adding);
    Pending *all = (Pending *)taken.bytes;
    size_t kept = 0;
    void *busy_line = NULL;
    for (size_t at = 0; at < taken.size / sizeof *all; at++) {
        int status = 0;
        if (all[at].line != busy_line && watching > 0) GET(GET_EVENT, all[at].event, EVENT_STATUS, status);
        if (!is_last && watching > 0 && (status > 0 || all[at].line == busy_line)) {
            busy_line = all[at].line, all[kept++] = all[at];
        } else {
            tell_ended(&all[at]);
            if (!is_last) CALL(RELEASE_EVENT, (void *), all[at].event);
        }
    }
    pthread_mutex_lock(&adding);
    taken.size = kept * sizeof *all;
    if (pending.size) append(&taken, pending.bytes, pending.size, "", 0);
    free(pending.bytes);
    pending = taken;
    pthread_mutex_unlock(&adding);
}

static void let_go(void) { collect(0); }

EXPORTED int clGetLayerInfo(uint32_t what, size_t size, void *value, size_t *needed) {
    const uint32_t version = 100;
    if ((what != LAYER_API_VERSION && what != FIRST_LOADERS_API_VERSION) || (value && size < sizeof version)) return INVALID_VALUE;
    if (value) memcpy(value, &version, sizeof version);
    if (needed) *needed = sizeof version;
    return 0;
}

EXPORTED int clInitLayer(uint32_t calls, void *const *target, uint32_t *own_calls, void *const **own) {
    if (next[ENQUEUE] || calls <= CREATE_QUEUE_WITH) return INVALID_VALUE; /* a second loader goes unwatched */
    *own_calls = calls < MOST_CALLS ? calls : MOST_CALLS;
    memcpy(next, target, *own_calls * sizeof *next);
    memcpy(layer, next, sizeof layer);
    layer[CREATE_QUEUE] = create_queue, layer[CREATE_QUEUE_WITH] = create_queue_with;
    layer[GET_QUEUE] = get_queue, layer[GET_TIMES] = get_times, layer[SET_ARGUMENT] = set_argument;
    layer[BUILD] = build, layer[ENQUEUE] = enqueue, layer[ENQUEUE_TASK] = enqueue_task;
    *own = layer;
    return 0;
}

/* Loaders that unload drivers at the end take only a layer that has these two. */
EXPORTED int clInitLayerWithProperties(uint32_t calls, void *const *target, uint32_t *own_calls, void *const **own, const void *unused) {
    return (void)unused, clInitLayer(calls, target, own_calls, own);
}

EXPORTED int clDeinitLayer(void) { return at_exit(), 0; }
