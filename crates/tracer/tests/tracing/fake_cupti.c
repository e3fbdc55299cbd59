// Enough of CUPTI to drive the tracer with no GPU. It keeps its records until they are flushed.
// Fields are placed by their offsets in NVIDIA's headers, apart from the tracer's own structs.

#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { RECORD = 216 };
#define SET(type, offset, value) (*(type*)(record + (offset)) = (value))

static void (*lend)(uint8_t**, size_t*, size_t*);
static void (*take)(void*, uint32_t, uint8_t*, size_t, size_t);
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint8_t* buffer;
static size_t size, used, dropped;
static int subscribers;

int cuptiGetVersion(uint32_t* version) { return *version = 130001, 0; }
int cuptiGetResultString(int status, const char** text) { return *text = "CUPTI_ERROR", 0; }
int cuptiSetThreadIdType(int type) { return 0; }
int cuptiSubscribe(void** subscriber, void* callback, void* data) { return subscribers++ ? 39 : 0; }
int cuptiActivityEnable(int kind) { return 0; }
int cuptiActivityRegisterCallbacks(void* a, void* b) { return lend = a, take = b, 0; }

int cuptiGetCallbackName(int domain, uint32_t id, const char** name) {
    return *name = "cudaLaunchKernel_v7000", id != 211;
}

int cuptiActivityGetNumDroppedRecords(void* context, uint32_t stream, size_t* count) {
    return *count = dropped, dropped = 0;
}

int cuptiActivityGetNextRecord(uint8_t* records, size_t valid, uint8_t** record) {
    *record = *record ? *record + RECORD : records;
    return *record < records + valid ? 0 : 12;
}

int cuptiActivityFlushAll(uint32_t flags) {
    pthread_mutex_lock(&lock);
    if (buffer) take(NULL, 0, buffer, size, used);
    buffer = NULL;
    pthread_mutex_unlock(&lock);
    return 0;
}

static uint8_t* add(uint32_t kind) {
    size_t most;
    if (!buffer) lend(&buffer, &size, &most), used = 0;
    uint8_t* record = memset(buffer + used, 0, RECORD);
    used += RECORD;
    SET(uint32_t, 0, kind);
    return record;
}

void fake_drop(void) { dropped += 5; }

// Records a launch call and its kernel of 2.5 µs.
void fake_launch(void) {
    if (!lend) return;
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    const uint64_t now = time.tv_sec * 1000000000ull + time.tv_nsec;
    pthread_mutex_lock(&lock);
    uint8_t* record = add(5);
    SET(uint32_t, 4, 211), SET(uint64_t, 8, now), SET(uint64_t, 16, now + 3000), SET(uint32_t, 32, 9);
    record = add(10);
    SET(uint16_t, 6, 40), SET(uint64_t, 16, now + 4000), SET(uint64_t, 24, now + 6500), SET(uint32_t, 48, 7);
    SET(uint32_t, 52, 4), SET(uint32_t, 64, 256), SET(uint32_t, 76, 16), SET(uint32_t, 80, 32);
    SET(uint32_t, 92, 9), SET(const char*, 104, "_Z5solveIdEvi");
    pthread_mutex_unlock(&lock);
}
