/* A CUDA driver, or with -DCUPTI its CUPTI, as far as watching needs them. Both are built against
 * NVIDIA's headers, and behave as those say. A launch lasts until the caller ends it. */
#define _GNU_SOURCE
#include <cupti.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <time.h>

#ifdef CUPTI

typedef CUpti_ActivityKernel10 Record;
typedef struct { Record *records; size_t count, room, size; } Buffer;

static CUpti_CallbackFunc callback;
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static char enabled[1024];
static int kind;
static Buffer buffer;
static Record *running;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

CUptiResult cuptiGetTimestamp(uint64_t *ns) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return *ns = now.tv_sec * 1000000000ULL + now.tv_nsec, CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char **text) {
    return *text = result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED ? "CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED" : "?", CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *subscriber, CUpti_CallbackFunc function, void *data) {
    if (callback || getenv("STANDIN_NSIGHT")) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    return callback = function, *subscriber = (void *)&callback, CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle subscriber, CUpti_CallbackDomain domain, CUpti_CallbackId id) {
    return enabled[id] = on && domain == CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_SUCCESS;
}

CUptiResult cuptiEnableDomain(uint32_t on, CUpti_SubscriberHandle subscriber, CUpti_CallbackDomain domain) {
    return memset(enabled, on, sizeof enabled), CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc gives, CUpti_BuffersCallbackCompleteFunc takes) {
    return request = gives, complete = takes, CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind wanted) {
    if (kind && kind != wanted) return CUPTI_ERROR_NOT_COMPATIBLE;
    return kind = wanted, CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind unwanted) { return kind *= kind != unwanted, CUPTI_SUCCESS; }
CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t *device) { return *device = 0, CUPTI_SUCCESS; }
CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *dropped) { return *dropped = 0, CUPTI_SUCCESS; }

CUptiResult cuptiActivityGetNextRecord(uint8_t *records, size_t size, CUpti_Activity **record) {
    uint8_t *next = *record ? (uint8_t *)*record + sizeof(Record) : records;
    return next >= records + size ? CUPTI_ERROR_MAX_LIMIT_REACHED : (*record = (void *)next, CUPTI_SUCCESS);
}

static void hand_back(void) {
    if (buffer.records) complete(NULL, 0, (uint8_t *)buffer.records, buffer.size, buffer.count * sizeof(Record));
    buffer = (Buffer){0};
}

CUptiResult cuptiActivityFlushAll(uint32_t flag) {
    pthread_mutex_lock(&lock);
    if (!running || flag == CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) hand_back(), running = NULL;
    pthread_mutex_unlock(&lock);
    return CUPTI_SUCCESS;
}

int standin_kind(void) { return kind; }

void standin_call(CUpti_CallbackId id, const void *parameters, const char *symbol, uint32_t correlation) {
    CUpti_CallbackData call = {.functionParams = parameters, .symbolName = symbol, .correlationId = correlation};
    for (call.callbackSite = CUPTI_API_ENTER; enabled[id] && call.callbackSite <= CUPTI_API_EXIT; call.callbackSite++)
        callback(NULL, CUPTI_CB_DOMAIN_DRIVER_API, id, &call);
}

void standin_record(const char *name, int blocks, uint32_t correlation) {
    pthread_mutex_lock(&lock);
    if (kind && buffer.count == buffer.room) {
        size_t most;
        hand_back();
        request((uint8_t **)&buffer.records, &buffer.size, &most);
        buffer.room = most ?: buffer.size / sizeof(Record);
    }
    if (kind) {
        running = &buffer.records[buffer.count++];
        *running = (Record){.kind = kind, .name = strdup(name), .correlationId = correlation, .gridX = blocks, .gridY = 1,
                            .gridZ = 1, .blockX = 256, .blockY = 1, .blockZ = 1};
        cuptiGetTimestamp(&running->start);
    }
    pthread_mutex_unlock(&lock);
}

void standin_record_end(void) {
    pthread_mutex_lock(&lock);
    if (running) cuptiGetTimestamp(&running->end);
    running = NULL;
    pthread_mutex_unlock(&lock);
}

#else

#define IN_CUPTI(name, types, ...) (cupti ? ((void(*) types)dlsym(cupti, name))(__VA_ARGS__) : (void)0)

static void *cupti;
static uint32_t correlation;

CUresult cuInit(unsigned flags) {
    void *library = getenv("CUDA_INJECTION64_PATH") ? dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW) : NULL;
    if (library) ((int (*)(void))dlsym(library, "InitializeInjection"))();
    cupti = dlopen("libcupti.so.13", RTLD_NOW | RTLD_NOLOAD);
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) { return *version = atoi(getenv("STANDIN_CUDA") ?: "13000"), CUDA_SUCCESS; }
CUresult cuDeviceGetPCIBusId(char *address, int size, CUdevice device) { return snprintf(address, size, "%s", getenv("STANDIN_PCI")), CUDA_SUCCESS; }

/* Every kernel takes a pointer and an int. */
CUresult cuFuncGetParamInfo(CUfunction function, size_t position, size_t *offset, size_t *size) {
    return *offset = 8 * position, *size = position ? 4 : 8, position < 2 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    IN_CUPTI("standin_call", (int, void *, char *, int), CUPTI_DRIVER_TRACE_CBID_cuModuleLoadData, &(cuModuleLoadData_params){module, image}, NULL, 0);
    return CUDA_SUCCESS;
}

/* `way`: 0 by cuLaunchKernel, 1 by cuLaunchKernelEx, 2 inside a graph. `name` must stay alive. */
void standin_begin(const char *name, int blocks, int turns, int way, void *stream) {
    void *pointer = &correlation, *arguments[] = {&pointer, &turns};
    CUlaunchConfig config = {blocks, 1, 1, 256, 1, 1, 0, stream};
    cuLaunchKernel_params plain = {(void *)name, blocks, 1, 1, 256, 1, 1, 0, stream, arguments};
    cuLaunchKernelEx_params extended = {&config, (void *)name, arguments};
    int ids[] = {CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx, CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch};
    IN_CUPTI("standin_call", (int, void *, const char *, int), ids[way], way ? (void *)&extended : &plain, way < 2 ? name : NULL, ++correlation);
    IN_CUPTI("standin_record", (const char *, int, int), name, blocks, correlation);
}

void standin_end(void) { IN_CUPTI("standin_record_end", (void)); }

#endif
