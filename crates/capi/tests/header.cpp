// Each form of the C++ loop compiles cleanly, and its failure is an exception.

#include <graphlaunch.hpp>

#include "expect.h"

template <class Call> static bool refuses_the_legacy_stream(Call call) {
    try {
        call();
    } catch (const graphlaunch::error& error) {
        return error.status == GRAPHLAUNCH_ERROR_INPUT && strstr(error.what(), "legacy");
    }
    return false;
}

int main() {
    if (is_accelerated()) return puts("skipped: refusing the legacy stream, which the stand-in allows"), 0;
    EXPECT(refuses_the_legacy_stream([] { graphlaunch::loop(nullptr, 10, 1, [](uint64_t) {}); }));
    EXPECT(refuses_the_legacy_stream([] { graphlaunch::loop(nullptr, 10, 1, [](int) { return 0; }, 5, [](int) {}); }));
    EXPECT(refuses_the_legacy_stream([] { graphlaunch::loop(nullptr, 10, 1, [](int) {}, 5, [](int) { return true; }); }));
    EXPECT(refuses_the_legacy_stream([] { graphlaunch::loop(nullptr, 10, 1, [](int) {}, graphlaunch::options()); }));
}
