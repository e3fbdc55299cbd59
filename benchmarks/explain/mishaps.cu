// Runs ten kernels, and then ends badly.
//
//     mishaps exit|crash|interrupt|profiled
//
// `profiled` first subscribes to CUPTI as another profiler would. Its path is in GRAPHLAUNCH_TRACER_CUPTI.

#include <dlfcn.h>

#include <csignal>
#include <string>

#include "common.cuh"

int main(int argc, char** argv) {
    const std::string mishap = argc > 1 ? argv[1] : "";
    if (mishap == "profiled") {
        using Subscribe = int (*)(void**, void (*)(), void*);
        void *cupti = dlopen(getenv("GRAPHLAUNCH_TRACER_CUPTI"), RTLD_LAZY), *subscriber;
        const auto subscribe = reinterpret_cast<Subscribe>(dlsym(cupti, "cuptiSubscribe"));
        if (!subscribe || subscribe(&subscriber, [] {}, nullptr) != 0) return 1;
    }
    for (int i = 0; i < 10; i++) work<<<1, 32>>>(10);
    finish();
    puts("ten kernels ran");
    fflush(stdout);
    if (mishap == "crash") raise(SIGSEGV);
    if (mishap == "interrupt") raise(SIGINT);
    return mishap == "exit" ? 7 : 0;
}
