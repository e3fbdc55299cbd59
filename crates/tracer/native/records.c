// Writes CUPTI's records as Chrome trace events, with the names that PyTorch's profiler uses.

#include "records.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PICK(names, index) ((index) < sizeof names / sizeof *names ? names[index] : names[0])

// A stream is shown as a thread, with a number above any real one.
#define STREAM_TRACK(stream) (1000000000u + (stream))

// Not stdio: a forked child would write its copy of the buffer again.
static char pending[1 << 16];
static size_t used;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int file = -1, process;
static uint64_t origin;

bool spool_open(const char* folder, uint64_t epoch) {
    char path[PATH_MAX];
    origin = epoch;
    process = getpid();
    snprintf(path, sizeof path, "%s/%d-XXXXXX", folder, process);
    file = mkostemp(path, O_CLOEXEC);
    return file >= 0;
}

static void drain(void) {
    for (size_t done = 0; done < used && file >= 0;) {
        const ssize_t count = write(file, pending + done, used - done);
        if (count > 0) {
            done += count;
        } else if (errno != EINTR) {
            // The spool now lacks its last line, so the report will say that it was cut short.
            perror("graphlaunch: cannot write the trace (set TMPDIR to a folder with room)");
            file = -1;
        }
    }
    used = 0;
}

static void put_list(const char* format, va_list values) {
    enum { LONGEST = PATH_MAX + 256 };
    if (used + LONGEST > sizeof pending) drain();
    const int length = vsnprintf(pending + used, LONGEST, format, values);
    if (length > 0) used += length < LONGEST ? length : LONGEST - 1;
}

__attribute__((format(printf, 1, 2))) static void put(const char* format, ...) {
    va_list values;
    va_start(values, format);
    put_list(format, values);
    va_end(values);
}

// Writes the inside of a JSON string.
static void put_text(const char* text, size_t length) {
    for (size_t i = 0; i < length; i++) {
        if (used == sizeof pending) drain();
        const unsigned char c = text[i];
        pending[used++] = c < ' ' || c == 0x7f || c == '"' || c == '\\' ? '?' : c;
    }
}

// Writes an event as far as the opening of its `args`. Work with no times had not ended, and has no event.
static bool begin_event(const char* name, size_t length, const char* category, uint32_t track,
                        uint64_t start, uint64_t end) {
    if (start == 0 || end < start) {
        if (track >= STREAM_TRACK(0)) put("unfinished 1\n");
        return false;
    }
    const uint64_t at = start > origin ? start - origin : 0, span = end - start;
    put("{\"name\":\"");
    put_text(name, length);
    // Whole numbers only: the program's locale could turn a decimal point into a comma.
    put("\",\"ph\":\"X\",\"cat\":\"%s\",\"pid\":%d,\"tid\":%u,\"ts\":%" PRIu64 ".%03" PRIu64
        ",\"dur\":%" PRIu64 ".%03" PRIu64 ",\"args\":{",
        category, process, track, at / 1000, at % 1000, span / 1000, span % 1000);
    return true;
}

static void end_work(uint32_t device, uint32_t stream, uint32_t correlation, uint32_t graph) {
    if (graph) put("\"graph id\":%u,", graph);
    put("\"device\":%u,\"stream\":%u,\"correlation\":%u}}\n", device, stream, correlation);
}

static void put_kernel(const Kernel* k) {
    const char* name = k->name ? k->name : "unnamed";
    if (!begin_event(name, strlen(name), "kernel", STREAM_TRACK(k->stream), k->start, k->end)) return;
    put("\"grid\":[%u,%u,%u],\"block\":[%u,%u,%u],\"registers per thread\":%u,\"shared memory\":%u,",
        k->grid[0], k->grid[1], k->grid[2], k->block[0], k->block[1], k->block[2], k->registers,
        k->static_shared + k->dynamic_shared);
    end_work(k->device, k->stream, k->correlation, k->graph);
}

static void put_transfer(const Transfer* t) {
    static const char* const directions[] = {"Unknown", "HtoD", "DtoH", "HtoA", "AtoH", "AtoA",
                                             "AtoD",    "DtoA", "DtoD", "HtoH", "PtoP"};
    static const char* const memories[] = {"Unknown", "Pageable", "Pinned", "Device",
                                           "Array",   "Managed",  "Device", "Managed"};
    char name[64] = "Memset";
    if (t->kind != FILL) {
        snprintf(name, sizeof name, "Memcpy %s (%s -> %s)", PICK(directions, t->direction),
                 PICK(memories, t->source), PICK(memories, t->destination));
    }
    const char* category = t->kind == FILL ? "gpu_memset" : "gpu_memcpy";
    if (!begin_event(name, strlen(name), category, STREAM_TRACK(t->stream), t->start, t->end)) return;
    put("\"bytes\":%" PRIu64 ",", t->bytes);
    const bool peer = t->kind == PEER_COPY;
    end_work(t->device, t->stream, t->rest[peer ? 4 : 0], t->rest[peer ? 9 : 7]);
}

static void put_call(const Call* call) {
    const bool runtime = call->kind == RUNTIME_CALL;
    const char* name = call_name(runtime ? RUNTIME_DOMAIN : DRIVER_DOMAIN, call->id);
    // What follows an underscore is a version, as in cudaLaunchKernel_v7000.
    if (name && begin_event(name, strcspn(name, "_"), runtime ? "cuda_runtime" : "cuda_driver",
                            call->thread, call->start, call->end)) {
        put("\"correlation\":%u}}\n", call->correlation);
    }
}

static void put_overhead(const Overhead* overhead) {
    static const char* const causes[] = {
        "Driver Compiler",       "Buffer Flush",        "Instrumentation",
        "Resource",              "Runtime Triggered Module Loading",
        "Lazy Function Loading", "Command Buffer Full", "Activity Buffer Request",
    };
    enum { OF_A_THREAD = 2 };
    const uint32_t cause = overhead->cause >> 16;
    const uint32_t thread = overhead->object_kind == OF_A_THREAD ? overhead->thread : (uint32_t)process;
    if (cause < sizeof causes / sizeof *causes &&
        begin_event(causes[cause], strlen(causes[cause]), "overhead", thread, overhead->start, overhead->end)) {
        put("}}\n");
    }
}

static void put_stream(uint32_t stream, uint32_t flag) {
    static const char* const kinds[] = {"unknown", "blocking", "non-blocking", "legacy default"};
    const char* kind = PICK(kinds, flag);
    put("{\"name\":\"thread_name\",\"ph\":\"M\",\"pid\":%d,\"tid\":%u,"
        "\"args\":{\"name\":\"stream %u (%s)\",\"stream\":%u,\"stream kind\":\"%s\"}}\n",
        process, STREAM_TRACK(stream), stream, kind, stream, kind);
}

static void put_device(const Device* device) {
    const char* name = device->name ? device->name : "GPU";
    put("device {\"id\":%u,\"computeMajor\":%u,\"computeMinor\":%u,\"numSms\":%u,\"name\":\"", device->id,
        device->major, device->minor, device->multiprocessors);
    put_text(name, strlen(name));
    put("\"}\n");
}

void spool_record(const void* record) {
    enum { NULL_STREAM_FLAG = 3 };
    pthread_mutex_lock(&lock);
    switch (*(const uint32_t*)record) {
        case KERNEL: put_kernel(record); break;
        case COPY:
        case PEER_COPY:
        case FILL: put_transfer(record); break;
        case DRIVER_CALL:
        case RUNTIME_CALL: put_call(record); break;
        case OVERHEAD: put_overhead(record); break;
        case DEVICE: put_device(record); break;
        case CONTEXT: put_stream(((const Context*)record)->null_stream, NULL_STREAM_FLAG); break;
        case STREAM: put_stream(((const Stream*)record)->stream, ((const Stream*)record)->flag & 0xffff); break;
    }
    pthread_mutex_unlock(&lock);
}

void spool_range(const char* name, uint32_t thread, uint64_t start, uint64_t end) {
    // A forked child has no spool of its own, and may have inherited the lock.
    if (process != getpid()) return;
    pthread_mutex_lock(&lock);
    if (begin_event(name, strlen(name), "user_annotation", thread, start, end)) put("}}\n");
    pthread_mutex_unlock(&lock);
}

void spool_flush(void) {
    pthread_mutex_lock(&lock);
    drain();
    pthread_mutex_unlock(&lock);
}

void spool_line(const char* format, ...) {
    va_list values;
    va_start(values, format);
    pthread_mutex_lock(&lock);
    put_list(format, values);
    put("\n");
    drain();
    pthread_mutex_unlock(&lock);
    va_end(values);
}
