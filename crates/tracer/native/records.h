// The parts of CUPTI's activity records that are read, and the spool file that they are written to.
//
// Records carry no version. Each struct is a prefix that CUPTI 12 and 13 lay out alike.
//
// A spool has one line for each thing. A line that starts with `{` is a Chrome trace event, with its
// name first. Any other is a key, a space and a value: see src/spool.rs.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum Kind {
    COPY = 1,
    FILL = 2,
    DRIVER_CALL = 4,
    RUNTIME_CALL = 5,
    DEVICE = 8,
    CONTEXT = 9,
    KERNEL = 10,  // CUPTI's CONCURRENT_KERNEL: its KERNEL would serialise the program
    OVERHEAD = 17,
    PEER_COPY = 22,
    STREAM = 37,
};

enum Domain { DRIVER_DOMAIN = 1, RUNTIME_DOMAIN = 2 };

typedef struct {
    uint32_t kind;
    uint16_t unread_4, registers;
    uint64_t unread_8, start, end, unread_32;
    uint32_t device, context, stream, grid[3], block[3], static_shared, dynamic_shared;
    uint32_t unread_84[2], correlation;
    uint64_t unread_96;
    const char* name;
    uint32_t unread_112[11], graph;
} Kernel;

// Copies, peer copies and fills. They agree up to `stream`, and have two more fields among `rest`.
typedef struct {
    uint32_t kind;
    uint8_t direction, source, destination, unread_7;
    uint64_t bytes, start, end;
    uint32_t device, context, stream, rest[];
} Transfer;

typedef struct {
    uint32_t kind, id;
    uint64_t start, end;
    uint32_t process, thread, correlation;
} Call;

typedef struct {
    uint32_t kind, cause, object_kind, process, thread, unread_20;
    uint64_t start, end;
} Overhead;

typedef struct {
    uint32_t kind, unread_4[9], copy_engines, multiprocessors, unread_48[14], major, minor, id, unread_116[5];
    const char* name;
} Device;

typedef struct {
    uint32_t kind, context, device;
    uint16_t unread_12, null_stream;
} Context;

typedef struct {
    uint32_t kind, context, stream, priority, flag;
} Stream;

_Static_assert(offsetof(Kernel, name) == 104 && offsetof(Kernel, graph) == 156, "Kernel");
_Static_assert(offsetof(Transfer, rest) == 44, "Transfer");
_Static_assert(offsetof(Device, name) == 136, "Device");

// Creates this process's spool in `folder`. Times are written from `epoch`, in nanoseconds.
bool spool_open(const char* folder, uint64_t epoch);
// Writes a line at once.
__attribute__((format(printf, 1, 2))) void spool_line(const char* format, ...);
// Queues a record's line until `spool_flush`.
void spool_record(const void* record);
// The same for an NVTX range. One that ends before the process has started CUDA is left out.
void spool_range(const char* name, uint32_t thread, uint64_t start, uint64_t end);
void spool_flush(void);

// CUPTI's name for an API call, or NULL.
const char* call_name(enum Domain domain, uint32_t id);
