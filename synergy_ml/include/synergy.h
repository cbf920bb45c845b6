/* synergy.h: names a program's kernels and phases for `synergy-ml run --plan`.
 *
 * For C99 and C++ hosts of CUDA, HIP, OpenCL or SYCL. There is nothing to link:
 *
 *     cc -I"$(synergy-ml header)" solver.c -lOpenCL
 *
 *     SYNERGY_NEXT("stencil", clFinish(queue));     // what is launched from here on is "stencil"
 *     clEnqueueNDRangeKernel(queue, stencil, ...);
 *     SYNERGY_END(clFinish(queue));                 // and from here on, nothing with a name
 *
 * The second argument waits for the stream: clFinish(queue), cudaStreamSynchronize(stream) or
 * queue.wait(). It is evaluated only around the launches that are timed, and only at those is the
 * clock switched. Run on its own, the program never evaluates it, and opens nothing.
 *
 * Each thread has its own state. SYNERGY_DEVICE("0000:3b:00.0"), before a thread's first name,
 * says which GPU it uses: a PCI address, a UUID or an index. By default it is the first.
 */
#ifndef SYNERGY_H
#define SYNERGY_H

#if !defined(__linux__) || defined(SYNERGY_DISABLE)

#define SYNERGY_NEXT(name, ...) ((void)0)
#define SYNERGY_END(...) ((void)0)
#define SYNERGY_DEVICE(id) ((void)0)

#else

#define SYNERGY_NEXT(name, ...)                        \
    do {                                               \
        int synergy_slot_ = synergy_count_(name);      \
        if (synergy_slot_ >= 0) {                      \
            __VA_ARGS__;                               \
            synergy_tell_(synergy_slot_);              \
        }                                              \
    } while (0)

#define SYNERGY_END(...)                               \
    do {                                               \
        if (synergy_state_1_.status > 0) {             \
            __VA_ARGS__;                               \
            synergy_tell_(-1);                         \
        }                                              \
    } while (0)

#define SYNERGY_DEVICE(id) synergy_name_(-1, id)

/* The rest is not for use by name. The protocol is in synergy_ml/sources/header.py. */

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { SYNERGY_SLOTS_ = 256, SYNERGY_LINE_ = 32 * SYNERGY_SLOTS_ };

struct synergy_state_ {
    int status; /* 0: not yet asked, 1: connected, -1: on its own */
    int socket, slots, timing;
    long process;
    struct timeval started;
    unsigned long long hash[SYNERGY_SLOTS_];
    int left[SYNERGY_SLOTS_], untimed[SYNERGY_SLOTS_];
};

/* Weak, so that all of a program's files share it. */
extern __thread struct synergy_state_ synergy_state_1_;
__attribute__((weak)) __thread struct synergy_state_ synergy_state_1_;

static inline void synergy_leave_(void) {
    if (synergy_state_1_.status > 0) close(synergy_state_1_.socket);
    synergy_state_1_.status = -1;
}

static inline void synergy_send_(const char *text, size_t size) {
    struct synergy_state_ *state = &synergy_state_1_;
    if (state->process != (long)getpid()) synergy_leave_(); /* a forked child */
    while (size && state->status > 0) {
        ssize_t sent = send(state->socket, text, size, MSG_NOSIGNAL);
        if (sent > 0) {
            text += sent;
            size -= (size_t)sent;
        } else if (errno != EINTR) {
            synergy_leave_();
        }
    }
}

/* Reads "LEFT SLOT...": this slot's next LEFT launches go untimed, and those slots' are timed. */
static inline void synergy_hear_(int slot) {
    struct synergy_state_ *state = &synergy_state_1_;
    char line[SYNERGY_LINE_], *at, *end;
    size_t size = 0;
    long other;
    line[0] = 0;
    while (state->status > 0 && (!size || line[size - 1] != '\n')) {
        ssize_t got = recv(state->socket, line + size, sizeof line - 1 - size, 0);
        if (got > 0) size += (size_t)got;
        else if (!got || errno != EINTR) synergy_leave_();
    }
    line[size] = 0;
    state->left[slot] = (int)strtol(line, &at, 10);
    for (; other = strtol(at, &end, 10), end != at; at = end)
        if (other >= 0 && other < SYNERGY_SLOTS_) state->left[other] = 0;
}

/* The C library's hook for a thread's end. Unlike pthread_key_create, it needs no library. */
extern int synergy_at_thread_end_(void (*)(void *), void *, void *)
    __asm__("__cxa_thread_atexit_impl") __attribute__((weak));
static inline void synergy_tell_(int slot);

/* Or a program that keeps starting threads would run out of file descriptors. */
static inline void synergy_thread_ends_(void *unused) {
    int users_errno = errno;
    (void)unused;
    if (synergy_state_1_.status > 0) synergy_tell_(-1);
    synergy_leave_();
    errno = users_errno;
}

static inline void synergy_connect_(void) {
    static const char greeting[] = "synergy-ml header 1\n";
    static char in_this_binary;
    struct synergy_state_ *state = &synergy_state_1_;
    const char *path = getenv("SYNERGY_CHANNEL");
    struct sockaddr_un address;
    struct timeval patience = {30, 0};
    state->status = -1;
    if (!path || !*path || strlen(path) >= sizeof address.sun_path) return;
    memset(&address, 0, sizeof address);
    address.sun_family = AF_UNIX;
    memcpy(address.sun_path, path, strlen(path));
    if ((state->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) < 0) return;
    state->status = 1;
    state->process = (long)getpid();
    setsockopt(state->socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(state->socket, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    if (connect(state->socket, (struct sockaddr *)&address, sizeof address)) synergy_leave_();
    synergy_send_(greeting, sizeof greeting - 1);
    /* The last argument is any address in this binary, which then stays loaded. */
    if (synergy_at_thread_end_) synergy_at_thread_end_(synergy_thread_ends_, NULL, &in_this_binary);
}

static inline void synergy_name_(int slot, const char *name) {
    int users_errno = errno;
    char line[512];
    size_t size = (size_t)snprintf(line, sizeof line, "name %d ", slot);
    if (!synergy_state_1_.status) synergy_connect_();
    for (; name && *name && size < sizeof line - 1; name++)
        line[size++] = *name == '\n' ? ' ' : *name;
    line[size++] = '\n';
    synergy_send_(line, size);
    errno = users_errno;
}

/* Counts a launch that goes untimed, and returns -1. Otherwise, returns the name's slot. */
static inline int synergy_count_(const char *name) {
    struct synergy_state_ *state = &synergy_state_1_;
    unsigned long long hash = 14695981039346656037ULL; /* FNV-1a */
    const char *at;
    int slot = 0;
    if (state->status < 0 || !name) return -1;
    for (at = name; *at; at++) hash = (hash ^ (unsigned char)*at) * 1099511628211ULL;
    while (slot < state->slots && state->hash[slot] != hash) slot++;
    if (slot == SYNERGY_SLOTS_) {
        slot--;
    } else if (slot == state->slots) {
        state->hash[state->slots++] = hash;
        synergy_name_(slot, state->slots == SYNERGY_SLOTS_ ? "(others)" : name);
    }
    if (state->status < 0) return -1;
    if (state->timing || state->left[slot] <= 0) return slot;
    state->left[slot]--;
    state->untimed[slot]++;
    return -1;
}

/* The stream is empty. Ends the launch that is being timed, and begins that of `slot`, if any. */
static inline void synergy_tell_(int slot) {
    struct synergy_state_ *state = &synergy_state_1_;
    int users_errno = errno, timed = slot >= 0 && state->left[slot] <= 0, each;
    char line[SYNERGY_LINE_];
    struct timeval now;
    long long took_us;
    size_t size;
    gettimeofday(&now, NULL);
    took_us = 1000000LL * (now.tv_sec - state->started.tv_sec) + now.tv_usec - state->started.tv_usec;
    size = (size_t)snprintf(line, sizeof line, "next %d %lld", timed ? slot : -1, took_us);
    for (each = 0; each < state->slots; each++) {
        if (state->untimed[each])
            size += (size_t)snprintf(line + size, sizeof line - size, " %d %d", each, state->untimed[each]);
        state->untimed[each] = 0;
        if (slot < 0) state->left[each] = 0;
    }
    line[size++] = '\n';
    synergy_send_(line, size);
    state->timing = timed;
    if (timed) {
        synergy_hear_(slot);
        gettimeofday(&state->started, NULL);
    } else if (slot >= 0) {
        state->left[slot]--;
        state->untimed[slot]++;
    }
    errno = users_errno;
}

__attribute__((destructor, unused)) static void synergy_exit_(void) {
    if (synergy_state_1_.status > 0) synergy_tell_(-1);
}

#ifdef __cplusplus
}
#endif

#endif
#endif
