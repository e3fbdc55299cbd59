// A seeded program of several threads, streams, events, copies and frees, which prints a hash of all that it saw.
// It has no races, so the hash is the same however its launches are batched.
//
//     random SEED THREADS [FUNCTION]
//
// FUNCTION is then called in the real driver, behind the stand-in's back, which is to leave out one needed flush.

#include <pthread.h>

#include <chrono>
#include <mutex>
#include <random>
#include <thread>
#include <vector>

#include "common.h"

static const int PHASES = 4, ACTIONS = 14, STREAMS = 4;

// The calls that need the queue sent first, which can be made without it.
static auto record_event = cuEventRecord;
static auto copy_out = cuMemcpyDtoHAsync;
static auto free_memory = cuMemFree;
static auto wait_for_stream = cuStreamSynchronize;

static CUcontext context;
// Calls on the whole device would invalidate another thread's capture.
static std::mutex whole_device;

// Buffers, and all that it takes to work on them. One thread has them at a time, and the next in each phase.
class Job {
  public:
    uint64_t seen = 0;

    Job(uint64_t seed, bool uses_host_memory) : random(seed) {
        load();
        OK(cuStreamCreate(&streams[0], CU_STREAM_NON_BLOCKING));
        OK(cuStreamCreate(&streams[1], CU_STREAM_DEFAULT));
        OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
        if (uses_host_memory) OK(cuMemHostAlloc(reinterpret_cast<void**>(&pinned), BYTES, 0));
        for (CUdeviceptr& buffer : buffers) allocate(buffer);
    }

    void run_phase() {
        is_slow = pick(2);
        for (int i = 0; i < ACTIONS; i++) loop(), act();
        // The next thread cannot name this one's default stream. Any other it takes over with no wait at all.
        if (stream() == CU_STREAM_PER_THREAD) move_to(pick(STREAMS - 1));
    }

    void finish() {
        OK(cuStreamSynchronize(stream()));
        for (CUdeviceptr buffer : buffers) seen = combine(seen, hash_of(buffer));
    }

  private:
    std::mt19937_64 random;
    CUmodule module;
    CUfunction kernels[2];
    CUstream streams[STREAMS] = {nullptr, nullptr, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD};
    unsigned current = 0, steps = 0;
    bool is_slow = false;
    CUevent event;
    CUdeviceptr buffers[3];
    uint32_t* pinned = nullptr;

    unsigned pick(unsigned count) { return random() % count; }
    CUstream stream() const { return streams[current]; }

    void load() {
        OK(cuModuleLoadData(&module, KERNELS));
        OK(cuModuleGetFunction(&kernels[0], module, "mix"));
        OK(cuModuleGetFunction(&kernels[1], module, "stir"));
    }

    void allocate(CUdeviceptr& buffer) {
        OK(cuMemAlloc(&buffer, BYTES));
        OK(cuMemsetD32Async(buffer, pick(100), CELLS, stream()));
    }

    // `way` is how the launch is spelt: plainly, with packed arguments, or with attributes.
    CUresult launch(unsigned kernel, unsigned blocks, unsigned from, unsigned to, unsigned amount, unsigned way = 0) {
        struct { CUdeviceptr from, to; unsigned amount; } packed = {buffers[from], buffers[to], amount};
        void* arguments[] = {&packed.from, &packed.to, &packed.amount};
        size_t size = 20;
        void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
        if (way < 2)
            return cuLaunchKernel(kernels[kernel], blocks, 1, 1, BLOCK, 1, 1, 0, stream(), way ? nullptr : arguments,
                                  way ? extra : nullptr);
        CUlaunchAttribute domain = CUlaunchAttribute();
        domain.id = CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN;
        const CUlaunchConfig config = {blocks, 1, 1, BLOCK, 1, 1, 0, stream(), &domain, 1};
        return cuLaunchKernelEx(&config, kernels[kernel], arguments, nullptr);
    }

    void loop() {
        const unsigned style = pick(6), count = pick(4) ? pick(120) : pick(4);
        for (unsigned i = 0; i < count; i++, steps++) {
            const unsigned from = i % 2, to = 1 - from;
            if (is_slow) compute();
            if (style == 0) OK(launch(0, MOST_BLOCKS, from, to, 1));
            if (style == 1) OK(launch(i % 3 == 0, 1 + steps % MOST_BLOCKS, from, to, steps));
            if (style == 2) OK(launch(1, MOST_BLOCKS, from, to, steps / 7, i % 3));
            if (style == 3) OK(launch(0, 2, 2, to, 2)), OK(cuMemcpyDtoDAsync(buffers[2], buffers[to], BYTES, stream()));
            if (style == 4) OK(cuMemsetD16Async(buffers[2] + 2 * (steps % 5), steps, 3, stream())), OK(launch(1, 3, 2, to, 0));
            if (style == 5) OK(launch(0, MOST_BLOCKS, from, to, steps)), OK(wait_for_stream(stream()));
        }
    }

    // Orders the next stream after the present one, in one of the ways that CUDA has.
    void move_to(unsigned next) {
        const bool both_block = current != 0 && next != 0, one_is_legacy = current == 2 || next == 2;
        const unsigned way = pick(4);
        if (way == 0) {
            OK(wait_for_stream(stream()));
        } else if (way == 1) {
            std::lock_guard<std::mutex> turn(whole_device);
            OK(cuCtxSynchronize());
        } else if (!(both_block && one_is_legacy)) {
            OK(record_event(event, stream()));
            OK(cuStreamWaitEvent(streams[next], event, 0));
        }
        current = next;
    }

    void look() {
        uint32_t cells[CELLS];
        OK(copy_out(pinned ? pinned : cells, buffers[pick(2)], BYTES, stream()));
        if (pinned) {
            const CUhostFn note = [](void* job) { static_cast<Job*>(job)->see(static_cast<Job*>(job)->pinned); };
            OK(cuLaunchHostFunc(stream(), note, this));
        }
        OK(cuStreamSynchronize(stream()));
        if (!pinned) see(cells);
    }

    void see(const uint32_t* cells) {
        for (unsigned i = 0; i < CELLS; i++) seen = combine(seen, cells[i]);
    }

    void capture() {
        if (current != 0) return;
        std::lock_guard<std::mutex> turn(whole_device);
        CUgraph graph;
        CUgraphExec executable;
        OK(cuStreamBeginCapture(stream(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
        for (unsigned i = 0; i < 40; i++) OK(launch(0, MOST_BLOCKS, i % 2, 1 - i % 2, 1));
        OK(cuStreamEndCapture(stream(), &graph));
        OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
        for (int i = 0; i < 2; i++) OK(cuGraphLaunch(executable, stream()));
        OK(cuGraphExecDestroy(executable));
        OK(cuGraphDestroy(graph));
    }

    void act() {
        const unsigned action = pick(24), which = pick(3);
        if (action < 6) return move_to(pick(STREAMS));
        if (action < 10) return look();
        if (action < 12) return capture();
        if (action == 12) std::this_thread::sleep_for(std::chrono::microseconds(pick(300)));
        if (action == 13) seen = combine(seen, launch(0, 0, 0, 1, 1));
        if (action == 14) seen = combine(seen, cuMemsetD32Async(buffers[0] + 1, 0, 1, stream()));
        if (action == 15) OK(cuFuncSetAttribute(kernels[0], CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, which));
        if (action < 16 || action > 19) return;
        std::lock_guard<std::mutex> turn(whole_device);
        if (action < 18) {
            // Freeing waits for the device.
            OK(free_memory(buffers[which]));
            allocate(buffers[which]);
        } else if (action == 18 && which == 0) {
            OK(cuStreamSynchronize(stream()));
            OK(cuModuleUnload(module));
            load();
        } else if (current == 0) {
            OK(record_event(event, stream()));
            OK(cuStreamDestroy(streams[0]));
            OK(cuStreamCreate(&streams[0], CU_STREAM_NON_BLOCKING));
            OK(cuStreamWaitEvent(stream(), event, 0));
        }
    }
};

static void bypass(const std::string& name) {
    const char* path = static_cast<const char*>(dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "graphlaunch_real_driver"));
    void* real = dlsym(dlopen(path, RTLD_LAZY), name.c_str());
    EXPECT(path && real);
    if (name == "cuEventRecord") record_event = reinterpret_cast<decltype(record_event)>(real);
    if (name == "cuMemcpyDtoHAsync_v2") copy_out = reinterpret_cast<decltype(copy_out)>(real);
    if (name == "cuMemFree_v2") free_memory = reinterpret_cast<decltype(free_memory)>(real);
    if (name == "cuStreamSynchronize") wait_for_stream = reinterpret_cast<decltype(wait_for_stream)>(real);
}

int main(int count, char** words) {
    EXPECT(count >= 3);
    const unsigned seed = atoi(words[1]), threads = atoi(words[2]);
    context = open_context();
    if (count > 3) bypass(words[3]);
    std::vector<Job> jobs;
    // With one thread and no pinned memory, --skip-waits has something to skip.
    for (unsigned i = 0; i < threads; i++) jobs.emplace_back(100 * seed + i, threads > 1);

    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, nullptr, threads);
    const auto work = [&](unsigned thread) {
        OK(cuCtxSetCurrent(context));
        for (unsigned phase = 0; phase < PHASES; phase++) {
            jobs[(thread + phase) % threads].run_phase();
            pthread_barrier_wait(&barrier);
        }
    };
    std::vector<std::thread> others;
    for (unsigned thread = 1; thread < threads; thread++) others.emplace_back(work, thread);
    work(0);
    for (std::thread& other : others) other.join();
    for (Job& job : jobs) job.finish(), printf("%016lx\n", job.seen);
}
