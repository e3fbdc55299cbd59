// The library that CUDA loads into a program when CUDA_INJECTION64_PATH names it.
//
//     GRAPHLAUNCH_TRACER_SPOOL  the folder to write to
//     GRAPHLAUNCH_TRACER_EPOCH  the time that counts as zero, in nanoseconds since 1970
//     GRAPHLAUNCH_TRACER_CUPTI  the CUPTI to load, unless the program has loaded one

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "records.h"

// Small, because CUPTI hands a buffer back only when all the work in it has ended.
#define BUFFER_BYTES (1 << 20)
// How much of its past a process loses when it is killed outright.
#define FLUSH_PERIOD_NS 50000000
// How long a crash is held up. The thread that crashed may hold a lock that flushing needs.
#define CRASH_WAIT_MS 2000

enum { FORCED_FLUSH = 1, SYSTEM_THREAD_IDS = 1, OTHER_SUBSCRIBER = 39 };

static struct {
    int (*GetVersion)(uint32_t*);
    int (*GetResultString)(int, const char**);
    int (*GetCallbackName)(int, uint32_t, const char**);
    int (*SetThreadIdType)(int);
    int (*Subscribe)(void**, void*, void*);
    int (*ActivityRegisterCallbacks)(void*, void*);
    int (*ActivityEnable)(int);
    int (*ActivityFlushAll)(uint32_t);
    int (*ActivityGetNextRecord)(uint8_t*, size_t, void**);
    int (*ActivityGetNumDroppedRecords)(void*, uint32_t, size_t*);
} cupti;

static void* library;
static pid_t owner;
static sem_t dying;
static atomic_bool has_records, finished;
static pthread_mutex_t flushing = PTHREAD_MUTEX_INITIALIZER;

const char* call_name(enum Domain domain, uint32_t id) {
    const char* name = NULL;
    return cupti.GetCallbackName(domain, id, &name) == 0 ? name : NULL;
}

static void lend_buffer(uint8_t** buffer, size_t* size, size_t* max_records) {
    *buffer = malloc(BUFFER_BYTES);
    *size = *buffer ? BUFFER_BYTES : 0;
    *max_records = 0;
}

static void count_dropped(void* context, uint32_t stream) {
    size_t dropped = 0;
    if (cupti.ActivityGetNumDroppedRecords(context, stream, &dropped) == 0 && dropped > 0) {
        spool_line("dropped %zu", dropped);
    }
}

static void take_buffer(void* context, uint32_t stream, uint8_t* buffer, size_t size, size_t valid) {
    (void)size;
    for (void* record = NULL; cupti.ActivityGetNextRecord(buffer, valid, &record) == 0;) {
        if (*(uint32_t*)record == CONTEXT) has_records = true;
        spool_record(record);
    }
    spool_flush();
    free(buffer);
    count_dropped(context, stream);
}

static void flush(bool last) {
    // A forked child inherits the handlers, but no CUDA.
    if (getpid() != owner) return;
    pthread_mutex_lock(&flushing);
    if (!finished) {
        cupti.ActivityFlushAll(last ? FORCED_FLUSH : 0);
        if (last) {
            count_dropped(NULL, 0);
            spool_line("end 1");
            finished = true;
        }
    }
    pthread_mutex_unlock(&flushing);
}

static void on_exit_flush(void) { flush(true); }

static void* loaded(const char* stem) {
    for (int major = 14; major >= 11; major--) {
        char name[64];
        snprintf(name, sizeof name, major == 11 ? "lib%s.so.%d.0" : "lib%s.so.%d", stem, major);
        void* found = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
        if (found) return found;
    }
    return NULL;
}

static void note_version(const char* key, void* from, const char* function) {
    int (*get)(int*) = from ? dlsym(from, function) : NULL;
    int version;
    if (get && get(&version) == 0) spool_line("%s %d", key, version);
}

static void* flush_often(void* unused) {
    for (bool asked_runtime = false; !finished;) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_nsec += FLUSH_PERIOD_NS;
        until.tv_sec += until.tv_nsec / 1000000000;
        until.tv_nsec %= 1000000000;
        flush(sem_timedwait(&dying, &until) == 0);
        // Not before there is a context: the runtime may still be starting.
        if (has_records && !asked_runtime && !finished) {
            note_version("runtime", loaded("cudart"), "cudaRuntimeGetVersion");
            asked_runtime = true;
        }
    }
    return unused;
}

// CUPTI cannot be called from a signal handler, so the flushing thread is woken instead.
static void on_fatal_signal(int number) {
    if (getpid() == owner) {
        sem_post(&dying);
        for (int waited = 0; waited < CRASH_WAIT_MS && !finished; waited++) {
            nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        }
    }
    signal(number, SIG_DFL);
    raise(number);
}

static void keep_records_at_any_end(void) {
    atexit(on_exit_flush);
    at_quick_exit(on_exit_flush);
    sem_init(&dying, 0, 0);

    // The program's signals must not be delivered to our thread.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    const bool started = pthread_create(&thread, NULL, flush_often, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!started) return;
    pthread_detach(thread);

    const int fatal[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE, SIGABRT, SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    for (size_t i = 0; i < sizeof fatal / sizeof *fatal; i++) {
        struct sigaction old;
        if (sigaction(fatal[i], NULL, &old) == 0 && old.sa_handler == SIG_DFL) {
            sigaction(fatal[i], &(struct sigaction){.sa_handler = on_fatal_signal}, NULL);
        }
    }
}

// Tracing a call costs more than these calls do, and PyTorch makes a dozen of them for each launch.
static void leave_out_queries(enum Domain domain, const char* switch_name) {
    static const char* const queries[] = {
        "GetDevice", "SetDevice", "DeviceGet",      "LastError",   "CallConfiguration", "GetAttribute",
        "CtxGet",    "Current",   "GetProcAddress", "IsCapturing", "GetCaptureInfo",    "Occupancy",
        "GetName",   "GetState",  "GetPriority",    "GetKernel",   "SetAttribute",      "GetDriverEntryPoint",
        "GetVersion",
    };
    int (*enable)(uint32_t, uint8_t) = dlsym(library, switch_name);
    const char* name;
    for (uint32_t id = 1; enable && id < 2048; id++) {
        if (!(name = call_name(domain, id))) continue;
        for (size_t i = 0; i < sizeof queries / sizeof *queries; i++) {
            if (strstr(name, queries[i])) enable(id, 0);
        }
    }
}

static bool load_cupti(void) {
    const char* path = getenv("GRAPHLAUNCH_TRACER_CUPTI");
    // Two copies of CUPTI cannot share a process.
    library = loaded("cupti");
    if (!library && !path) return spool_line("no-cupti none was found"), false;
    if (!library && !(library = dlopen(path, RTLD_LAZY))) return spool_line("no-cupti %s", dlerror()), false;
#define FIND(name) (cupti.name = dlsym(library, "cupti" #name))
    if (FIND(GetVersion) && FIND(GetResultString) && FIND(GetCallbackName) && FIND(SetThreadIdType) &&
        FIND(Subscribe) && FIND(ActivityRegisterCallbacks) && FIND(ActivityEnable) && FIND(ActivityFlushAll) &&
        FIND(ActivityGetNextRecord) && FIND(ActivityGetNumDroppedRecords)) {
        return true;
    }
    return spool_line("no-cupti %s", dlerror()), false;
}

static void ignore_callback(void) {}

// Returns CUPTI's status.
static int start_cupti(void) {
    void* subscriber;
    // No callback is wanted, but subscribing is how profilers find that another is at work.
    int status = cupti.Subscribe(&subscriber, ignore_callback, NULL);
    if (status) return status;
    cupti.SetThreadIdType(SYSTEM_THREAD_IDS);
    status = cupti.ActivityRegisterCallbacks(lend_buffer, take_buffer);
    const enum Kind kinds[] = {DEVICE, CONTEXT,   STREAM,      KERNEL,       COPY,
                               FILL,   PEER_COPY, DRIVER_CALL, RUNTIME_CALL, OVERHEAD};
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds && !status; i++) status = cupti.ActivityEnable(kinds[i]);
    return status;
}

// CUDA calls this as it starts. The program goes on untraced if anything fails.
__attribute__((visibility("default"))) int InitializeInjection(void) {
    const char *folder = getenv("GRAPHLAUNCH_TRACER_SPOOL"), *epoch = getenv("GRAPHLAUNCH_TRACER_EPOCH");
    if (owner || !folder || !epoch || !spool_open(folder, strtoull(epoch, NULL, 10))) return 1;
    owner = getpid();

    char program[PATH_MAX] = "";
    if (readlink("/proc/self/exe", program, sizeof program - 1) > 0) spool_line("program %s", program);
    note_version("driver", dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), "cuDriverGetVersion");
    if (!load_cupti()) return 1;
    note_version("cupti", library, "cuptiGetVersion");

    const int status = start_cupti();
    if (status) {
        const char* text = "an unknown error";
        cupti.GetResultString(status, &text);
        spool_line("%s %s", status == OTHER_SUBSCRIBER ? "busy" : "refused", text);
        return 1;
    }
    leave_out_queries(RUNTIME_DOMAIN, "cuptiActivityEnableRuntimeApi");
    leave_out_queries(DRIVER_DOMAIN, "cuptiActivityEnableDriverApi");
    keep_records_at_any_end();
    return 1;
}
