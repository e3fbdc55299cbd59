// graphlaunch_loop for C++11 lambdas, and graphlaunch_accelerate. A failure is an exception, and so is one thrown by a lambda.
#pragma once

#include <exception>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "graphlaunch.h"

namespace graphlaunch {

struct error : std::runtime_error {
    explicit error(graphlaunch_status failure) : std::runtime_error(graphlaunch_last_error()), status(failure) {}
    error(graphlaunch_status failure, const std::string& message) : std::runtime_error(message), status(failure) {}
    graphlaunch_status status;
};

// Throws unless a call of the C interface succeeded.
inline void check(graphlaunch_status status) {
    if (status != GRAPHLAUNCH_OK) throw error(status);
}

// The fields of graphlaunch_loop_options that are not arguments of `loop`.
struct options {
    uint64_t batch = 0;
    uint32_t check = GRAPHLAUNCH_CHECK_SAMPLE;
};

namespace detail {

// As `check`, with the message naming the C++ function that was called, as in "graphlaunch::loop: ...".
inline void check_own(graphlaunch_status status) {
    if (status == GRAPHLAUNCH_OK) return;
    throw error(status, std::string(graphlaunch_last_error()).replace(0, sizeof "graphlaunch", "graphlaunch::"));
}

// Gives what `code` returns, or `otherwise` if it returns nothing.
template <class Result, class Code> Result call(Code& code, uint64_t i, Result otherwise, std::true_type) {
    code(i);
    return otherwise;
}

template <class Result, class Code> Result call(Code& code, uint64_t i, Result, std::false_type) {
    return static_cast<Result>(code(i));
}

template <class Step, class Host> struct callbacks {
    Step& step;
    Host& host;
    std::exception_ptr thrown;  // kept until the library has returned: it must not be unwound through

    static int on_step(uint64_t i, void* data) {
        callbacks& self = *static_cast<callbacks*>(data);
        try {
            return call(self.step, i, 0, std::is_void<decltype(self.step(i))>());
        } catch (...) {
            self.thrown = std::current_exception();
            return 1;
        }
    }

    static int on_host(uint64_t done, bool* stop, void* data) {
        callbacks& self = *static_cast<callbacks*>(data);
        typedef decltype(self.host(done)) result;
        static_assert(std::is_void<result>::value || std::is_same<result, bool>::value,
                      "host(done) returns nothing, or a bool that is true to stop");
        try {
            *stop = call(self.host, done, false, std::is_void<result>());
            return 0;
        } catch (...) {
            self.thrown = std::current_exception();
            return 1;
        }
    }
};

template <class Step, class Host>
uint64_t loop(void* stream, uint64_t steps, uint64_t period, const void* const* flag, Step& step, Host& host,
              bool has_host, uint64_t every, const options& chosen) {
    callbacks<Step, Host> data = {step, host, nullptr};
    graphlaunch_loop_options all = graphlaunch_loop_options();
    all.size = sizeof all;
    all.check = chosen.check;
    all.batch = chosen.batch;
    all.host = has_host ? &callbacks<Step, Host>::on_host : nullptr;
    all.host_every = every;
    const graphlaunch_step_callback on_step = &callbacks<Step, Host>::on_step;
    const graphlaunch_status status =
        flag ? graphlaunch_loop_until(stream, steps, period, *flag, on_step, &data, &all, &steps)
             : graphlaunch_loop(stream, steps, period, on_step, &data, &all);
    if (data.thrown) std::rethrow_exception(data.thrown);
    check_own(status);
    return steps;
}

}  // namespace detail

// Runs `for (i = 0; i < steps; i++) step(i)` as CUDA Graphs. `step` returns nothing, or a status that is 0 for
// success. It is called once for each step, in order, and must only queue work.
template <class Step>
void loop(void* stream, uint64_t steps, uint64_t period, Step step, const options& chosen = options()) {
    auto nothing = [](uint64_t) {};
    detail::loop(stream, steps, period, nullptr, step, nothing, false, 0, chosen);
}

// The same, with `host(done)` called whenever another `every` steps have finished. It returns nothing, or
// true to end the loop.
template <class Step, class Host>
void loop(void* stream, uint64_t steps, uint64_t period, Step step, uint64_t every, Host host,
          const options& chosen = options()) {
    detail::loop(stream, steps, period, nullptr, step, host, true, every, chosen);
}

// Runs at most `most` steps, until one leaves the 32-bit integer `*flag`, in device memory, other than 0. It waits for
// them, and gives their number.
template <class Flag, class Step>
uint64_t loop_until(void* stream, uint64_t most, uint64_t period, const Flag* flag, Step step,
                    const options& chosen = options()) {
    static_assert(std::is_integral<Flag>::value && sizeof(Flag) == 4, "the flag is a 32-bit integer");
    auto nothing = [](uint64_t) {};
    const void* const address = flag;
    return detail::loop(stream, most, period, &address, step, nothing, false, 0, chosen);
}

// Batches this process's launches from now on, as `graphlaunch accelerate` does. Call it before the first CUDA call.
inline void accelerate(bool skip_waits = false) {
    graphlaunch_accelerate_options all = graphlaunch_accelerate_options();
    all.size = sizeof all;
    all.skip_waits = skip_waits;
    detail::check_own(graphlaunch_accelerate(&all));
}

}  // namespace graphlaunch
