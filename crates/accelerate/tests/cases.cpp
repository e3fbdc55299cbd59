// Small programs, each of which must print the same with the stand-in as without it.
//
//     cases NAME

#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <functional>
#include <map>
#include <random>
#include <thread>

#include "common.h"

using Launcher = decltype(&cuLaunchKernel);

static const char PRINTER[] = HEADER
    ".extern .func (.param .b32 r) vprintf(.param .b64 format, .param .b64 values);\n"
    ".global .b8 text[4] = {104, 105, 10, 0};\n"
    ".visible .entry say() { .reg .b64 %text; .param .b64 format; .param .b64 values; .param .b32 r;\n"
    "  cvta.global.u64 %text, text; st.param.b64 [format], %text; st.param.b64 [values], 0;\n"
    "  call (r), vprintf, (format, values); ret; }\n";

// Two buffers and a kernel in the current context.
struct Solver {
    CUmodule module;
    CUfunction kernel;
    CUdeviceptr buffers[2];
    Launcher launcher = cuLaunchKernel;
    unsigned shared = 0;
    CUstream stream = nullptr;

    explicit Solver(const char* code = KERNELS) {
        OK(cuModuleLoadData(&module, code));
        OK(cuModuleGetFunction(&kernel, module, "mix"));
        for (CUdeviceptr& buffer : buffers) OK(cuMemAlloc(&buffer, BYTES)), OK(cuMemsetD8(buffer, 1, BYTES));
        OK(cuCtxSynchronize());
    }

    CUresult step(unsigned i, unsigned amount = 1, unsigned blocks = MOST_BLOCKS, unsigned threads = BLOCK) {
        void* arguments[] = {&buffers[i % 2], &buffers[1 - i % 2], &amount};
        return launcher(kernel, blocks, 1, 1, threads, 1, 1, shared, stream, arguments, nullptr);
    }

    void run(unsigned steps) {
        for (unsigned i = 0; i < steps; i++) OK(step(i));
    }

    void print() const { printf("%016lx\n", combine(hash_of(buffers[0]), hash_of(buffers[1]))); }
};

static void run_through(void* launcher) {
    Solver solver;
    EXPECT(solver.launcher = reinterpret_cast<Launcher>(launcher));
    solver.run(1001);
    solver.print();
}

static void* looked_up(const char* name, cuuint64_t flags) {
    void* found;
    OK(cuGetProcAddress(name, &found, 12040, flags, nullptr));
    return found;
}

static void wait_after_each(Solver& solver) {
    for (unsigned i = 0; i < 300; i++) OK(solver.step(i, i)), OK(cuCtxSynchronize());
    solver.print();
}

// Runs two rows of cells in turns, for long enough that their kernel gets a twin. Each starts at a cell of one buffer.
// After that, the second is moved onto the first.
static void two_rows(unsigned second_start, const char* code = KERNELS) {
    Solver first(code), second = first;
    for (CUdeviceptr& buffer : second.buffers) buffer += 4 * second_start;
    for (unsigned round = 0; round < 7; round++) {
        if (round == 6) second = first;
        for (unsigned i = 0; i < 1500; i++) OK(first.step(i, 1, 2)), OK(second.step(i, 2, 2));
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
        first.print();
    }
}

// As `mix`, but it also reads the clock, as a kernel does that waits for some time to pass.
static std::string with_clock() {
    std::string code = KERNELS;
    return code.insert(code.find("ret;"), "mov.u32 %t, %clock; ");
}

// The test driver runs nothing until it is asked something. This question does not send the queue.
static void let_the_gpu_run(CUevent old) { cuEventQuery(old); }

// The loop is just long enough to earn a twin.
static void exit_while_compiling() {
    Solver solver;
    for (unsigned i = 0; i < 7000; i++) OK(solver.step(i, 1, 1, 1));
    std::this_thread::sleep_for(std::chrono::milliseconds(15));
    exit(0);
}

static const std::map<std::string, std::function<void()>> CASES = {
    {"linked", [] { run_through(reinterpret_cast<void*>(cuLaunchKernel)); }},
    {"dlopen", [] { run_through(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernel")); }},
    {"dlopen-link-name", [] { run_through(dlsym(dlopen("libcuda.so", RTLD_NOW), "cuLaunchKernel")); }},
    {"dlopen-path", [] { run_through(dlsym(dlopen(getenv("DRIVER_PATH"), RTLD_NOW), "cuLaunchKernel")); }},
    {"looked-up", [] { run_through(looked_up("cuLaunchKernel", CU_GET_PROC_ADDRESS_DEFAULT)); }},
    {"per-thread", [] { run_through(looked_up("cuLaunchKernel", CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)); }},
    {"library", [] {
        Solver solver;
        CUlibrary library;
        CUkernel kernel;
        OK(cuLibraryLoadData(&library, KERNELS, nullptr, nullptr, 0, nullptr, nullptr, 0));
        OK(cuLibraryGetKernel(&kernel, library, "stir"));
        solver.kernel = reinterpret_cast<CUfunction>(kernel);
        for (unsigned i = 0; i < 1001; i++) OK(solver.step(i, i));
        solver.print();
    }},
    // The stand-in knows nothing of this function, by either way of finding it.
    {"unknown-call", [] {
        Solver solver;
        uint32_t cell;
        CUDA_MEMCPY2D copy = CUDA_MEMCPY2D();
        copy.srcMemoryType = CU_MEMORYTYPE_DEVICE, copy.srcDevice = solver.buffers[1];
        copy.dstMemoryType = CU_MEMORYTYPE_HOST, copy.dstHost = &cell;
        copy.WidthInBytes = copy.srcPitch = copy.dstPitch = 4, copy.Height = 1;
        for (auto call : {&cuMemcpy2DAsync, reinterpret_cast<decltype(&cuMemcpy2DAsync)>(looked_up("cuMemcpy2DAsync", 0))}) {
            solver.run(501);
            OK(call(&copy, nullptr)), OK(cuCtxSynchronize());
            printf("%u\n", cell);
        }
        EXPECT(!looked_up("cuNoSuchFunction", 0) && !dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuNoSuchFunction"));
    }},
    {"changing", [] {
        Solver solver;
        for (unsigned i = 0; i < 1001; i++) OK(solver.step(i, i, 1 + i % 3));
        solver.print();
    }},
    // Each change of the attribute must find the earlier launches sent, or the driver would refuse them.
    {"slow-host", [] {
        Solver solver;
        for (unsigned round = 0; round < 40; round++) {
            solver.shared = round % 2 ? 1000 : 60000;
            OK(cuFuncSetAttribute(solver.kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, solver.shared));
            for (unsigned i = 0; i < 64 + round % 3; i++) compute(), OK(solver.step(i, i));
            if (round % 5 == 0) solver.print();
        }
        solver.print();
    }},
    // While launches that never repeat go straight to the driver, another thread's are held, and must come first.
    {"never-repeating", [] {
        Solver solver;
        CUfunction kernels[] = {solver.kernel, nullptr};
        CUstream other;
        OK(cuModuleGetFunction(&kernels[1], solver.module, "stir")), OK(cuStreamCreate(&other, CU_STREAM_DEFAULT));
        std::minstd_rand random;
        for (unsigned i = 1; i <= 8000; i++) {
            solver.kernel = kernels[random() % 2];
            OK(solver.step(i, i, 1, 1 + random() % 2));
            if (i % 1000 > 0) continue;
            Solver steady = solver;
            steady.stream = other, steady.kernel = kernels[0];
            std::thread([&] { open_context(), steady.run(205); }).join();
        }
        solver.print();
    }},
    {"long", [] {
        Solver solver;
        for (int round = 0; round < 4; round++) solver.run(5000), std::this_thread::sleep_for(std::chrono::milliseconds(100));
        solver.print();
    }},
    {"independent", [] {
        CUstream blocking;
        OK(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
        two_rows(CELLS / 2);
    }},
    {"overlapping", [] { two_rows(CELLS / 2 - 1); }},
    {"independent-with-clock", [] { two_rows(CELLS / 2, with_clock().c_str()); }},
    {"independent-with-stream", [] {
        CUstream watcher;
        OK(cuStreamCreate(&watcher, CU_STREAM_NON_BLOCKING));
        two_rows(CELLS / 2);
    }},
    {"bad-launches", [] {
        Solver solver;
        const std::function<CUresult()> mistakes[] = {
            [&] { return solver.step(0, 1, 0); },
            [&] { return solver.step(0, 1, 1u << 31); },
            [&] { return solver.step(0, 1, 1, 2048); },
            [&] { return cuLaunchKernel(solver.kernel, 1, 1, 1, BLOCK, 1, 1, 0, nullptr, nullptr, nullptr); },
            [&] { return cuMemsetD32Async(solver.buffers[0] + 2, 0, 1, nullptr); },
            [&] { return cuMemcpyDtoDAsync(solver.buffers[0], 64, 4, nullptr); },
        };
        for (const auto& mistake : mistakes) {
            solver.run(201);
            const CUresult status = mistake();
            EXPECT(status != CUDA_SUCCESS);
            printf("%d\n", status);
        }
        solver.print();
    }},
    {"attributes", [] {
        Solver solver;
        solver.shared = 60000;
        for (int allowed : {60000, 1000, 60000, 1000}) {
            OK(cuFuncSetAttribute(solver.kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, allowed));
            for (unsigned i = 0; i < 301; i++) EXPECT((solver.step(i) == CUDA_SUCCESS) == (allowed == 60000));
        }
        solver.print();
    }},
    {"same-attribute", [] {
        Solver solver;
        for (unsigned i = 0; i < 1001; i++) {
            OK(cuFuncSetAttribute(solver.kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 60000));
            OK(solver.step(i));
        }
        solver.print();
    }},
    // The second module may get the handles of the first.
    {"unloading", [] {
        for (const char* code : {KERNELS, HEADER KERNEL("mix", "7")}) {
            Solver solver(code);
            solver.run(501);
            solver.print();
            OK(cuModuleUnload(solver.module));
        }
    }},
    {"contexts", [] {
        const auto create = reinterpret_cast<CUresult (*)(CUcontext*, unsigned, CUdevice)>(
            dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuCtxCreate_v2"));
        Solver first;
        CUcontext other, current;
        OK(create(&other, 0, 0));
        Solver second;
        for (unsigned i = 0; i < 501; i++) {
            OK(second.step(i)), OK(cuCtxPopCurrent(nullptr));
            OK(first.step(i)), OK(cuCtxPushCurrent(other));
        }
        second.print();
        OK(cuCtxGetCurrent(&current));
        EXPECT(current == other);
        second.run(101);
        OK(cuCtxDestroy(other));
        first.print();
    }},
    {"polling", [] {
        Solver solver;
        CUevent old;
        volatile uint32_t* cells;
        OK(cuEventCreate(&old, 0)), OK(cuEventRecord(old, nullptr));
        OK(cuMemHostAlloc((void**)&cells, BYTES, CU_MEMHOSTALLOC_DEVICEMAP));
        for (Launcher launcher : {solver.launcher, reinterpret_cast<Launcher>(looked_up("cuLaunchKernel", 2))}) {
            solver.launcher = launcher;
            for (int round = 0; round < 20; round++) {
                Solver last = solver;
                last.buffers[1] = reinterpret_cast<CUdeviceptr>(cells), cells[0] = 0;
                solver.run(40);
                OK(last.step(0, 12345, 1, BLOCK));
                while (cells[0] == 0) let_the_gpu_run(old);
                printf("%u\n", cells[0]);
            }
        }
    }},
    {"fault", [] {
        Solver solver;
        solver.run(200);
        solver.buffers[0] = 64;
        OK(solver.step(0));
        EXPECT(cuCtxSynchronize() == CUDA_ERROR_ILLEGAL_ADDRESS && solver.step(1) == CUDA_ERROR_ILLEGAL_ADDRESS);
    }},
    // A handler that was registered first runs last, when the stand-in has stopped.
    {"exit", [] {
        static Solver solver;
        atexit([] { std::thread([] { open_context(), solver.run(5), solver.print(); }).join(); });
        solver.run(1001);
    }},
    {"exit-while-compiling", exit_while_compiling},
    {"exit-of-a-thread-while-compiling", [] { std::thread([] { open_context(), exit_while_compiling(); }).join(); }},
    {"fork", [] {
        Solver solver;
        solver.run(1001);
        if (fork() == 0) alarm(10), exit(7);
        int status;
        EXPECT(wait(&status) > 0 && WEXITSTATUS(status) == 7);
        solver.print();
    }},
    {"waits", [] {
        Solver solver;
        wait_after_each(solver);
    }},
    {"waits-with-pinned-memory", [] {
        Solver solver;
        uint32_t* cells;
        OK(cuMemHostAlloc((void**)&cells, BYTES, CU_MEMHOSTALLOC_DEVICEMAP));
        solver.buffers[1] = reinterpret_cast<CUdeviceptr>(cells), cells[0] = 0;
        for (int i = 0; i < 100; i++) OK(solver.step(0, 1, 1)), OK(cuCtxSynchronize()), printf("%u\n", cells[0]);
    }},
    {"waits-with-threads", [] {
        Solver solver;
        CUstream own;
        OK(cuStreamCreate(&own, CU_STREAM_NON_BLOCKING));
        for (unsigned i = 0; i < 101; i++) OK(solver.step(i)), OK(cuCtxSynchronize());
        std::thread([&] {
            uint32_t cell;
            open_context();
            OK(cuMemcpyDtoHAsync(&cell, solver.buffers[1], 4, own)), OK(cuStreamSynchronize(own));
            printf("%u\n", cell);
        }).join();
        wait_after_each(solver);
    }},
    {"waits-with-printf", [] {
        CUmodule module;
        CUfunction say;
        OK(cuModuleLoadData(&module, PRINTER)), OK(cuModuleGetFunction(&say, module, "say"));
        for (int i = 0; i < 100; i++) {
            OK(cuLaunchKernel(say, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr)), OK(cuCtxSynchronize());
            printf("%d\n", i), fflush(stdout);
        }
    }},
};

int main(int count, char** words) {
    EXPECT(count == 2 && CASES.count(words[1]));
    open_context();
    CASES.at(words[1])();
}
