/* What the CUDA and OpenCL libraries share: a thread that sends their findings to synergy-ml.
 *
 * The program's own threads only append to memory, so they never wait for the socket. If sending
 * fails, watching ends and the program runs on. The format is in frames.py. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

enum { LAUNCHES, NAME, DEVICE, SOURCE, OPTIONS, CODE_PATH, ARGUMENTS, NOTE, END };
enum { MOST_UNSENT_BYTES = 64 << 20, COUNTERS = 1 << 16, ARGUMENT_BYTES = 8192 };

typedef struct { uint32_t kind, size; uint64_t key; } Frame;
typedef struct { uint64_t kernel; uint32_t device, grid[3], block[3], number; int64_t start_ns, end_ns; } Launch;
typedef struct { char *bytes; size_t size, room; } Buffer;
typedef struct { size_t size; char bytes[ARGUMENT_BYTES]; } Arguments;

static void collect(int is_last); /* reports the launches that have ended */
static void let_go(void);         /* nobody listens any more */

static atomic_int watching; /* 0: not yet, 1: yes, -1: no more */
static int profiles;        /* sources and arguments are wanted, and haste is not */
static int channel = -1;
static pthread_mutex_t adding = PTHREAD_MUTEX_INITIALIZER, sending = PTHREAD_MUTEX_INITIALIZER;
static Buffer frames, launches;
static uint64_t lost;

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static uint64_t hash_on(uint64_t hash, const void *bytes, size_t size) { /* FNV-1a */
    for (size_t at = 0; at < size; at++) hash = (hash ^ ((const uint8_t *)bytes)[at]) * 0x100000001b3;
    return hash;
}

static uint64_t hash_of(const char *text) { return hash_on(0xcbf29ce484222325, text, strlen(text)); }

/* How often a key has come. One that lost its place starts again, so memory stays flat. */
static uint64_t count(uint64_t key) {
    static struct { uint64_t key, count; } counters[COUNTERS];
    size_t at = (key ^ key >> 32) % COUNTERS;
    pthread_mutex_lock(&adding);
    if (counters[at].key != key && counters[at].count) at ^= 1;
    if (counters[at].key != key) counters[at].key = key, counters[at].count = 0;
    uint64_t times = ++counters[at].count;
    pthread_mutex_unlock(&adding);
    return times;
}

/* At a size's launches 1, 2, 4 and so on, since the first may be a warm-up with other arguments. */
static int wants_arguments(uint64_t function, const Launch *launch) {
    uint64_t times = profiles ? count(hash_on(function, launch->grid, 24)) : 3;
    return !(times & (times - 1));
}

static int append(Buffer *to, const void *head, size_t head_size, const void *rest, size_t rest_size) {
    size_t size = to->size + head_size + rest_size;
    if (size > to->room) {
        char *grown = size <= MOST_UNSENT_BYTES ? realloc(to->bytes, 2 * size) : NULL;
        if (!grown) return 0;
        to->bytes = grown, to->room = 2 * size;
    }
    memcpy(to->bytes + to->size, head, head_size);
    memcpy(to->bytes + to->size + head_size, rest, rest_size);
    to->size = size;
    return 1;
}

static void tell(uint32_t kind, uint64_t key, const void *content, size_t size) {
    pthread_mutex_lock(&adding);
    if (watching > 0) append(&frames, &(Frame){kind, size, key}, sizeof(Frame), content, size);
    pthread_mutex_unlock(&adding);
}

static void tell_text(uint32_t kind, uint64_t key, const char *text) { tell(kind, key, text, strlen(text)); }

static void tell_launch(const Launch *launch) {
    pthread_mutex_lock(&adding);
    if (watching > 0) lost += !append(&launches, launch, sizeof *launch, "", 0);
    pthread_mutex_unlock(&adding);
}

static uint64_t kernel_named(const char *name) {
    uint64_t kernel = hash_of(name);
    if (count(kernel) == 1) tell_text(NAME, kernel, name);
    return kernel;
}

static void begin_arguments(Arguments *arguments, const Launch *launch) {
    memcpy(arguments->bytes, launch, arguments->size = sizeof *launch);
}

static void add_argument(Arguments *arguments, const void *value, size_t size) {
    uint16_t kept = arguments->size + 2 + size <= ARGUMENT_BYTES ? size : 0;
    if (arguments->size + 2 > ARGUMENT_BYTES) return;
    memcpy(arguments->bytes + arguments->size, &kept, 2);
    memcpy(arguments->bytes + arguments->size + 2, value, kept);
    arguments->size += 2 + kept;
}

/* A program that closes all its files may since have given the number to one of its own. */
static int has_channel(void) {
    struct sockaddr_un peer;
    socklen_t peer_size = sizeof peer;
    static struct sockaddr_un first;
    memset(&peer, 0, sizeof peer);
    if (getpeername(channel, (struct sockaddr *)&peer, &peer_size)) return 0;
    if (!first.sun_family) first = peer;
    return !memcmp(&first, &peer, sizeof peer);
}

static int send_all(const void *bytes, size_t size) {
    if (size && !has_channel()) return channel = -1, 0;
    while (size) {
        ssize_t sent = send(channel, bytes, size, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR) return 0;
        if (sent > 0) bytes = (const char *)bytes + sent, size -= sent;
    }
    return 1;
}

static int send_collected(void) {
    pthread_mutex_lock(&adding);
    Buffer texts = frames, records = launches;
    Frame head = {LAUNCHES, records.size, lost};
    frames = launches = (Buffer){0}, lost = 0;
    pthread_mutex_unlock(&adding);
    int is_heard = send_all(texts.bytes, texts.size);
    if (head.size || head.key) is_heard = is_heard && send_all(&head, sizeof head) && send_all(records.bytes, records.size);
    free(texts.bytes), free(records.bytes);
    return is_heard;
}

static void take_turn(int is_last) {
    pthread_mutex_lock(&sending);
    if (watching > 0) {
        collect(is_last);
        if (is_last) tell_text(END, 0, "");
        if (!send_collected() || is_last) {
            watching = -1;
            if (channel >= 0) close(channel);
            if (!is_last) let_go();
        }
    }
    pthread_mutex_unlock(&sending);
}

static void *keep_sending(void *unused) {
    while (watching > 0) {
        usleep(profiles ? 50000 : 10000);
        take_turn(0);
    }
    return unused;
}

static void at_exit(void) {
    /* A signal's handler may call exit while its own thread holds the lock. */
    if (watching <= 0 || pthread_mutex_timedlock(&adding, &(struct timespec){.tv_sec = time(NULL) + 2})) return;
    pthread_mutex_unlock(&adding);
    take_turn(1);
}

/* The runtime does not work in a forked child, and our thread is gone. An exec starts afresh. */
static void in_forked_child(void) {
    if (watching > 0 && has_channel()) close(channel);
    watching = -1;
}

static void begin_watching(void) {
    static const char greeting[] = "synergy-ml launch 1\n";
    const char *path = getenv("SYNERGY_CHANNEL"), *purpose = getenv("SYNERGY_WATCH");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct timeval patience = {.tv_sec = 5};
    sigset_t all, before;
    pthread_t thread;
    int users_errno = errno;
    watching = -1;
    if (!path || !purpose || strlen(path) >= sizeof address.sun_path) return;
    strcpy(address.sun_path, path);
    profiles = !strcmp(purpose, "profile");
    channel = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    setsockopt(channel, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    if (!connect(channel, (struct sockaddr *)&address, sizeof address) && send_all(greeting, sizeof greeting - 1)) {
        watching = 1;
        sigfillset(&all); /* the program's signals go to its own threads */
        pthread_sigmask(SIG_SETMASK, &all, &before);
        if (pthread_create(&thread, NULL, keep_sending, NULL)) watching = -1;
        else pthread_detach(thread);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        pthread_atfork(NULL, NULL, in_forked_child);
    }
    if (watching < 0 && channel >= 0) close(channel);
    errno = users_errno;
}
