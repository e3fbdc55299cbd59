// Records NVTX ranges. Each copy of NVTX in a program loads this library when NVTX_INJECTION64_PATH names it.
//
// CUPTI could do this, but it would have to be chosen and loaded at the first range, which may come before the program
// has loaded its own.

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#include <wchar.h>

#include "records.h"

// Longer names are cut. Deeper ranges are left out, and so is one that stays open while this many others start.
enum { NAME_BYTES = 112, MOST_NESTED = 64, MOST_STARTED = 1024 };

// The start of nvtxEventAttributes_t.
typedef struct {
    uint32_t unread_0[8];
    enum { NARROW = 1, WIDE = 2, REGISTERED = 3 } message_kind;
    const void* message;
} Attributes;

typedef struct {
    const void* domain;
    uint64_t start;
    char name[NAME_BYTES];
} Range;

// Ranges that are pushed and popped. Each domain has a stack of its own, so a pop need not take the last.
static __thread Range nested[MOST_NESTED];
static __thread int depth;

// Ranges that are started and ended, perhaps on different threads.
static struct {
    uint64_t id;
    uint32_t thread;
    Range range;
} started[MOST_STARTED];
static uint64_t last_id;
static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;

// On CUPTI's clock.
static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static uint32_t this_thread(void) {
    static __thread uint32_t id;
    return id ? id : (id = syscall(SYS_gettid));
}

static Range open_range(const void* domain, int kind, const void* message) {
    Range range = {.domain = domain, .name = "unnamed"};
    if (message && kind == WIDE) {
        const wchar_t* wide = message;
        size_t length = 0;
        for (; wide[length] && length < NAME_BYTES - 1; length++) range.name[length] = wide[length] < 127 ? wide[length] : '?';
        range.name[length] = 0;
    } else if (message && (kind == NARROW || kind == REGISTERED)) {
        strncpy(range.name, message, NAME_BYTES - 1);
    }
    range.start = now();
    return range;
}

static Range open_described(const void* domain, const Attributes* given) {
    return open_range(domain, given ? given->message_kind : 0, given ? given->message : NULL);
}

static int push(Range range) {
    if (depth < MOST_NESTED) nested[depth] = range;
    return depth++;
}

static int pop_in(const void* domain) {
    if (depth > MOST_NESTED) return --depth;
    for (int at = depth - 1; at >= 0; at--) {
        if (nested[at].domain != domain) continue;
        spool_range(nested[at].name, this_thread(), nested[at].start, now());
        memmove(&nested[at], &nested[at + 1], (depth - at - 1) * sizeof *nested);
        return --depth;
    }
    return -1;
}

static uint64_t start(Range range) {
    pthread_mutex_lock(&starting);
    const uint64_t id = ++last_id;
    started[id % MOST_STARTED] = (typeof(*started)){id, this_thread(), range};
    pthread_mutex_unlock(&starting);
    return id;
}

static void end(uint64_t id) {
    pthread_mutex_lock(&starting);
    typeof(*started)* slot = &started[id % MOST_STARTED];
    if (id && slot->id == id) {
        spool_range(slot->range.name, slot->thread, slot->range.start, now());
        slot->id = 0;
    }
    pthread_mutex_unlock(&starting);
}

static int push_narrow(const char* name) { return push(open_range(NULL, NARROW, name)); }
static int push_wide(const wchar_t* name) { return push(open_range(NULL, WIDE, name)); }
static int push_described(const Attributes* given) { return push(open_described(NULL, given)); }
static int push_in(const void* domain, const Attributes* given) { return push(open_described(domain, given)); }
static int pop(void) { return pop_in(NULL); }
static uint64_t start_narrow(const char* name) { return start(open_range(NULL, NARROW, name)); }
static uint64_t start_wide(const wchar_t* name) { return start(open_range(NULL, WIDE, name)); }
static uint64_t start_described(const Attributes* given) { return start(open_described(NULL, given)); }
static uint64_t start_in(const void* domain, const Attributes* given) { return start(open_described(domain, given)); }
static void end_in(const void* domain, uint64_t id) { (void)domain, end(id); }

// The handle of a domain or a registered string is a copy of its name, which lasts as long as the process.
static char* keep_narrow(const char* name) { return strdup(open_range(NULL, NARROW, name).name); }
static char* keep_wide(const wchar_t* name) { return strdup(open_range(NULL, WIDE, name).name); }
static char* register_narrow(const void* domain, const char* name) { return (void)domain, keep_narrow(name); }
static char* register_wide(const void* domain, const wchar_t* name) { return (void)domain, keep_wide(name); }

// NVTX's numbers for its tables, and for the functions in them.
enum { CALLBACKS = 1, CORE = 1, CORE2 = 5 };
static const struct {
    int table;
    unsigned slot;
    void* function;
} HOOKS[] = {
    {CORE, 4, start_described},   {CORE, 5, start_narrow},    {CORE, 6, start_wide},    {CORE, 7, end},
    {CORE, 8, push_described},    {CORE, 9, push_narrow},     {CORE, 10, push_wide},    {CORE, 11, pop},
    {CORE2, 2, start_in},         {CORE2, 3, end_in},         {CORE2, 4, push_in},      {CORE2, 5, pop_in},
    {CORE2, 10, register_narrow}, {CORE2, 11, register_wide}, {CORE2, 12, keep_narrow}, {CORE2, 13, keep_wide},
};

typedef struct {
    size_t size;
    int (*functions_of)(int table, void**** functions, unsigned* count);
} Callbacks;

__attribute__((visibility("default"))) int InitializeInjectionNvtx2(const void* (*export_table)(uint32_t)) {
    const Callbacks* callbacks = export_table(CALLBACKS);
    for (size_t i = 0; callbacks && i < sizeof HOOKS / sizeof *HOOKS; i++) {
        void*** functions;
        unsigned count;
        if (callbacks->functions_of(HOOKS[i].table, &functions, &count) && HOOKS[i].slot < count) {
            *functions[HOOKS[i].slot] = HOOKS[i].function;
        }
    }
    // After a failure NVTX would unload this library.
    return 1;
}
