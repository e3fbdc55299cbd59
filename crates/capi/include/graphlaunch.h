// The C interface of graphlaunch. graphlaunch.hpp adds a form of the loop for C++ lambdas.
//
// A function that can fail gives a status, and graphlaunch_last_error says more. A handle may be used
// by one thread at a time. A stream is a cudaStream_t or a CUstream.

#ifndef GRAPHLAUNCH_H
#define GRAPHLAUNCH_H

// Generated from the library's source: `make header` writes it again.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The default: call the step callback for every step. Despite its name, it samples nothing.
#define GRAPHLAUNCH_CHECK_SAMPLE 0

// The same.
#define GRAPHLAUNCH_CHECK_ALL 1

// As GRAPHLAUNCH_CHECK_SAMPLE_AND_REPLAY, but take the period on trust.
#define GRAPHLAUNCH_CHECK_NONE 2

// Compare the first period with a few others, and replay one batch for all steps. THE STEP CALLBACK THEN RUNS
// FEWER TIMES THAN THERE ARE STEPS, more than once for some, and out of order. Its work must depend on
// `i % period` alone: what differs in a step that is not compared is silently lost.
#define GRAPHLAUNCH_CHECK_SAMPLE_AND_REPLAY 3

// How a call ended. Later releases may add failures.
typedef enum graphlaunch_status {
    // It succeeded.
    GRAPHLAUNCH_OK = 0,
    // An argument, a name, a period or a file is wrong.
    GRAPHLAUNCH_ERROR_INPUT = 1,
    // A kernel's source does not compile, or its code cannot run on this device.
    GRAPHLAUNCH_ERROR_CODE = 2,
    // The driver, the GPU or the compiler is missing or too old.
    GRAPHLAUNCH_ERROR_UNAVAILABLE = 3,
    // There is not enough memory.
    GRAPHLAUNCH_ERROR_OUT_OF_MEMORY = 4,
    // A kernel faulted, or the simulator caught it doing wrong.
    GRAPHLAUNCH_ERROR_FAULT = 5,
    // The driver refused a call.
    GRAPHLAUNCH_ERROR_DRIVER = 6,
    // A callback failed or did what a graph cannot hold, or a file could not be written.
    GRAPHLAUNCH_ERROR_OTHER = 7,
    // graphlaunch has a fault of its own.
    GRAPHLAUNCH_ERROR_INTERNAL = 8,
} graphlaunch_status;

// The entries of an archive, over one copy of the weights and the state that they share.
typedef struct graphlaunch_entries graphlaunch_entries;

// A compiled plan with its buffers.
typedef struct graphlaunch_executable graphlaunch_executable;

// A plan or an archive that has been read, and needs no device yet.
typedef struct graphlaunch_plan graphlaunch_plan;

// What else graphlaunch_accelerate can do. Zero is each field's default. Later releases add fields at the end.
typedef struct graphlaunch_accelerate_options {
    // Set this to sizeof(graphlaunch_accelerate_options).
    uint32_t size;
    // If not 0, put off waits that the program could not notice. Its own timers then read wrong.
    uint32_t skip_waits;
} graphlaunch_accelerate_options;

// Queues step `i` on the loop's stream, and returns 0, or anything else to fail the loop.
//
// It is the loop's body: it is called once for each step, in order, unless the option `check` asks for
// replays. It must only queue work, and not wait for the GPU.
typedef int (*graphlaunch_step_callback)(uint64_t i, void *data);

// Does host work when `done` steps have finished, and returns 0, or anything else to fail the loop.
// Setting `*stop` ends the loop without an error.
typedef int (*graphlaunch_host_callback)(uint64_t done, bool *stop, void *data);

// What else a loop can do. Zero is each field's default. Later releases add fields at the end.
typedef struct graphlaunch_loop_options {
    // Set this to sizeof(graphlaunch_loop_options).
    uint32_t size;
    // Whether steps are called or replayed: a GRAPHLAUNCH_CHECK_ value.
    uint32_t check;
    // Called on the caller's thread after every `host_every` steps, once the stream is idle.
    graphlaunch_host_callback host;
    // The steps between two calls of `host`.
    uint64_t host_every;
    // The steps in a graph, rounded up to whole periods; 0 leaves it to the cost model. Set it where all
    // ranks must launch alike, as with NCCL.
    uint64_t batch;
} graphlaunch_loop_options;

// A contiguous array, with its last axis fastest.
typedef struct graphlaunch_array {
    // The input or output that it is.
    const char *name;
    // Its element type, such as "f32", "bf16" or "i64".
    const char *element;
    // The number of its axes.
    size_t rank;
    // Their extents.
    const size_t *shape;
    // Its first element.
    const void *data;
    // Whether `data` is device memory.
    bool on_device;
} graphlaunch_array;

// Makes a call a loop on the device. Start from all zeros, and set `size` and `count`.
typedef struct graphlaunch_steps {
    // sizeof(graphlaunch_steps), so that later releases can add members.
    size_t size;
    // The steps to make, or with `until` the most.
    uint64_t count;
    // Strings such as "token=ids", and then NULL. Each makes an output the next step's input. Unless that input
    // is given, the first step takes the output from the call before, which may be of another entry.
    const char *const *feed;
    // Such as "token=2": ends the steps after one in which every element of the output has that value.
    const char *until;
    // Names, and then NULL. Those outputs are kept from every step, along a new first axis.
    const char *const *collect;
} graphlaunch_steps;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Batches this process's launches from now on, as `graphlaunch accelerate` does. `options` may be NULL.
//
// Call it before the first CUDA call. It fails if the driver is loaded already, as it is in a program that links to
// libcuda itself. On a machine with no driver it does nothing.
enum graphlaunch_status graphlaunch_accelerate(const struct graphlaunch_accelerate_options *options);

// Runs `for (i = 0; i < steps; i++) step(i, data)` as CUDA Graphs of many steps each.
//
// Steps may differ in anything, but batches are cheapest if step `i + period` launches the same kernels as step
// `i`. Like the loop that it replaces, it returns when the work is queued. A step that cannot be captured is an
// error, which says how many steps ran. `stream` must not be the legacy default stream, except after
// graphlaunch_accelerate. `options` may be NULL. With GRAPHLAUNCH_PLAIN=1 in the environment it makes no graph.
enum graphlaunch_status graphlaunch_loop(void *stream,
                                         uint64_t steps,
                                         uint64_t period,
                                         graphlaunch_step_callback step,
                                         void *data,
                                         const struct graphlaunch_loop_options *options);

// The same for at most `most` steps: it ends after the first that leaves `*flag` other than 0.
//
// `flag` is a 32-bit integer in device memory. The call waits for the last step, and gives the number of steps
// in `*done`, unless that is NULL. By default the host reads the flag after each step, since `step` is called
// only for steps that run. With GRAPHLAUNCH_CHECK_SAMPLE_AND_REPLAY, the whole loop runs on the GPU.
enum graphlaunch_status graphlaunch_loop_until(void *stream,
                                               uint64_t most,
                                               uint64_t period,
                                               const void *flag,
                                               graphlaunch_step_callback step,
                                               void *data,
                                               const struct graphlaunch_loop_options *options,
                                               uint64_t *done);

// Runs the graph of `entry` that was saved for the shapes of the `count` inputs, and waits for it. If there is none,
// the error lists the shapes that there are. Inputs are copied; for device memory it first waits as the legacy default
// stream would. `steps` may be NULL.
enum graphlaunch_status graphlaunch_entries_call(struct graphlaunch_entries *entries,
                                                 const char *entry,
                                                 const struct graphlaunch_array *inputs,
                                                 size_t count,
                                                 const struct graphlaunch_steps *steps);

// Describes an output of the last call, which is in device memory. All that `output` points to lasts until the next
// call or reset. The first extent of a collected output is the number of steps that ran.
enum graphlaunch_status graphlaunch_entries_output(struct graphlaunch_entries *entries,
                                                   const char *name,
                                                   struct graphlaunch_array *output);

// Copies an output of the last call to host memory, which must have room for it in its `bytes`.
enum graphlaunch_status graphlaunch_entries_read(struct graphlaunch_entries *entries,
                                                 const char *name,
                                                 void *to,
                                                 size_t bytes);

// A line for each input that the last call left out, or gave in another shape; NULL if `entries` is. It lasts until
// the next call.
const char *graphlaunch_entries_warnings(const struct graphlaunch_entries *entries);

// Makes the state, such as a cache, as it was after loading.
enum graphlaunch_status graphlaunch_entries_reset(struct graphlaunch_entries *entries);

// Frees the entries. NULL is allowed.
void graphlaunch_entries_free(struct graphlaunch_entries *entries);

// Makes later runs use the caller's device memory, with the contents that it has, for a buffer.
//
// `bytes` must be the buffer's size. The memory must live until the runs that use it have finished.
enum graphlaunch_status graphlaunch_bind(struct graphlaunch_executable *executable,
                                         const char *buffer,
                                         void *device_memory,
                                         size_t bytes);

// Changes one of an archive's parameters for later runs. An integer parameter takes a whole number.
enum graphlaunch_status graphlaunch_set(struct graphlaunch_executable *executable,
                                        const char *parameter,
                                        double value);

// Gives the device address and the size of a buffer. Either result may be NULL.
enum graphlaunch_status graphlaunch_buffer(struct graphlaunch_executable *executable,
                                           const char *buffer,
                                           void **device_memory,
                                           size_t *bytes);

// Copies a whole buffer to host memory, once the runs that write it have finished.
enum graphlaunch_status graphlaunch_read(struct graphlaunch_executable *executable,
                                         const char *buffer,
                                         void *to,
                                         size_t bytes);

// Overwrites a whole buffer from host memory, once the runs that use it have finished.
enum graphlaunch_status graphlaunch_write(struct graphlaunch_executable *executable,
                                          const char *buffer,
                                          const void *from,
                                          size_t bytes);

// Runs once and waits. Where memory is bound, it first waits as the legacy default stream would.
enum graphlaunch_status graphlaunch_run(struct graphlaunch_executable *executable);

// Queues one run in the order of `stream`, which may be a default stream. It returns early only if the
// plan has no step that needs the host.
enum graphlaunch_status graphlaunch_enqueue(struct graphlaunch_executable *executable, void *stream);

// What each optimisation did, or why it did nothing, as lines of text; NULL if `executable` is. It lasts
// until the next report, or until the executable is freed.
const char *graphlaunch_report(struct graphlaunch_executable *executable);

// Waits for an executable's runs, and frees it. NULL is allowed.
void graphlaunch_free(struct graphlaunch_executable *executable);

// Reads the plan or the archive at `path`. Either is a program: open only what you would run.
enum graphlaunch_status graphlaunch_plan_open(const char *path, struct graphlaunch_plan **plan);

// Reads an archive from host memory, which it copies.
enum graphlaunch_status graphlaunch_plan_from_archive(const void *archive,
                                                      size_t bytes,
                                                      struct graphlaunch_plan **plan);

// Sets a plan's constant, or the first value of an archive's parameter, to a number such as "64".
enum graphlaunch_status graphlaunch_plan_set(struct graphlaunch_plan *plan,
                                             const char *name,
                                             const char *value);

// Makes a buffer start with the contents of a .npy, .npz, .safetensors or text file.
enum graphlaunch_status graphlaunch_plan_input(struct graphlaunch_plan *plan,
                                               const char *buffer,
                                               const char *path);

// Names the folder that an archive's `save` steps may write in. Without one, such an archive does not load.
enum graphlaunch_status graphlaunch_plan_save_into(struct graphlaunch_plan *plan, const char *folder);

// Makes the buffers on `device` and compiles. Nothing runs, and the plan may then be freed.
// `device` is "cuda", "cuda:N", "cpu" for the simulator, or "auto" for a GPU if there is one.
enum graphlaunch_status graphlaunch_plan_load(const struct graphlaunch_plan *plan,
                                              const char *device,
                                              struct graphlaunch_executable **executable);

// Puts the weights and the state of an archive's entries on `device`. An entry's code is loaded when it is first
// called. An archive without entries has one, called "main". The plan may then be freed.
enum graphlaunch_status graphlaunch_plan_load_entries(const struct graphlaunch_plan *plan,
                                                      const char *device,
                                                      struct graphlaunch_entries **entries);

// Frees a plan. NULL is allowed.
void graphlaunch_plan_free(struct graphlaunch_plan *plan);

// The cause and the remedy of this thread's last failure, or "". It lasts until the thread's next failure.
const char *graphlaunch_last_error(void);

// The library's version, such as "0.1.0".
const char *graphlaunch_version(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GRAPHLAUNCH_H */
