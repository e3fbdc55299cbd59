// The call that loads the stand-in, in a program that finds the driver only later, as the CUDA runtime does.

#include <dlfcn.h>

#include <graphlaunch.hpp>

#include "expect.h"

template <class... Arguments> static int driver(const char* name, Arguments... arguments) {
    return reinterpret_cast<int (*)(Arguments...)>(dlsym(dlopen("libcuda.so", RTLD_NOW), name))(arguments...);
}

int main() {
    const graphlaunch_accelerate_options too_new = {99, 0};
    FAILS(graphlaunch_accelerate(&too_new), INPUT, "options->size");
    graphlaunch::accelerate();
    SUCCEEDS(graphlaunch_accelerate(nullptr));

    void* context;
    EXPECT(driver("cuInit", 0) == 0 && driver("cuDevicePrimaryCtxRetain", &context, 0) == 0);
    EXPECT(driver("cuCtxSetCurrent", context) == 0);
    // Only with the stand-in may the loop be on the legacy stream, and a step wait.
    uint64_t next = 0;
    graphlaunch::loop(nullptr, 200, 1, [&](uint64_t i) { return i == next++ ? driver("cuCtxSynchronize") : 1; });
    EXPECT(next == 200);
}
