// Plans and bad input from C, on the device that the first argument names. The second is count.toml as an archive.

#include "expect.h"

static const char* const COUNT = "crates/capi/tests/count.toml";
static const char* device;

static graphlaunch_executable* load(const char* steps) {
    graphlaunch_plan* plan;
    graphlaunch_executable* executable;
    SUCCEEDS(graphlaunch_plan_open(COUNT, &plan));
    SUCCEEDS(graphlaunch_plan_set(plan, "steps", steps));
    SUCCEEDS(graphlaunch_plan_load(plan, device, &executable));
    graphlaunch_plan_free(plan);
    return executable;
}

static int last_of(graphlaunch_executable* executable) {
    int x[4];
    SUCCEEDS(graphlaunch_read(executable, "x", x, sizeof x));
    return x[3];
}

static void a_plan_runs_as_often_as_asked(void) {
    graphlaunch_executable* count = load("101");
    const int start[4] = {0, 0, 0, 1000};
    EXPECT(last_of(count) == 1);
    SUCCEEDS(graphlaunch_run(count));
    EXPECT(last_of(count) == 102);
    SUCCEEDS(graphlaunch_write(count, "x", start, sizeof start));
    SUCCEEDS(graphlaunch_run(count));
    EXPECT(last_of(count) == 1101);
    EXPECT(strstr(graphlaunch_report(count), "device  "));
    graphlaunch_free(count);
}

static void bound_memory_takes_the_buffers_place(void) {
    graphlaunch_executable *lender = load("10"), *count = load("5");
    void *memory, *seen;
    size_t bytes;
    SUCCEEDS(graphlaunch_run(lender));
    SUCCEEDS(graphlaunch_buffer(lender, "x", &memory, &bytes));
    SUCCEEDS(graphlaunch_bind(count, "x", memory, bytes));
    SUCCEEDS(graphlaunch_run(count));
    EXPECT(last_of(lender) == 16 && last_of(count) == 16);
    SUCCEEDS(graphlaunch_buffer(count, "x", &seen, NULL));
    EXPECT(seen == memory);

    FAILS(graphlaunch_bind(count, "x", memory, 12), INPUT, "i32[4], which is 16 bytes");
    FAILS(graphlaunch_bind(count, "x", NULL, bytes), INPUT, "that the device can reach");
    FAILS(graphlaunch_bind(count, "x", &bytes, bytes), INPUT, "that the device can reach");
    FAILS(graphlaunch_bind(count, "x", (char*)memory + 1, bytes), INPUT, "not aligned");
    FAILS(graphlaunch_bind(count, "scratch", memory, bytes), INPUT, "temporary");
    FAILS(graphlaunch_bind(count, "nxet", memory, bytes), INPUT, "`next`");
    SUCCEEDS(graphlaunch_run(count));
    EXPECT(last_of(lender) == 21);
    graphlaunch_free(count);
    graphlaunch_free(lender);
}

static void an_archive_runs_from_a_file_and_from_memory(const char* path) {
    static char bytes[1 << 20];
    FILE* file = fopen(path, "rb");
    const size_t size = fread(bytes, 1, sizeof bytes, file);
    graphlaunch_plan *archives[2], *cut;
    fclose(file);
    SUCCEEDS(graphlaunch_plan_open(path, &archives[0]));
    SUCCEEDS(graphlaunch_plan_from_archive(bytes, size, &archives[1]));
    EXPECT(graphlaunch_plan_from_archive(bytes, size / 2, &cut) == GRAPHLAUNCH_ERROR_INPUT && !cut);
    memset(bytes, 0, size);
    for (int i = 0; i < 2; i++) {
        graphlaunch_executable* count;
        SUCCEEDS(graphlaunch_plan_set(archives[i], "steps", "7"));
        SUCCEEDS(graphlaunch_plan_save_into(archives[i], "."));
        SUCCEEDS(graphlaunch_plan_load(archives[i], device, &count));
        graphlaunch_plan_free(archives[i]);
        SUCCEEDS(graphlaunch_run(count));
        SUCCEEDS(graphlaunch_set(count, "steps", 100));
        FAILS(graphlaunch_set(count, "steps", 0.5), INPUT, "graphlaunch_set: `steps` is an integer");
        SUCCEEDS(graphlaunch_run(count));
        EXPECT(last_of(count) == 108);
        graphlaunch_free(count);
    }
}

static void bad_input_is_a_status_with_a_message(void) {
    graphlaunch_executable *count = load("1"), *none = count;
    graphlaunch_plan* plan;
    int x[4];
    FAILS(graphlaunch_plan_open("missing.toml", &plan), INPUT, "graphlaunch_plan_open: cannot read missing.toml");
    EXPECT(plan == NULL);
    FAILS(graphlaunch_plan_open(NULL, &plan), INPUT, "`path` is NULL");
    FAILS(graphlaunch_plan_open(COUNT, NULL), INPUT, "`plan` is NULL");
    FAILS(graphlaunch_plan_load(NULL, device, &none), INPUT, "`plan` is NULL");
    EXPECT(none == NULL);

    SUCCEEDS(graphlaunch_plan_open(COUNT, &plan));
    FAILS(graphlaunch_plan_set(plan, "step", "1"), INPUT, "`steps`");
    FAILS(graphlaunch_plan_set(plan, "\xff", "1"), INPUT, "UTF-8");
    FAILS(graphlaunch_plan_load(plan, "gpu", &none), INPUT, "no device `gpu`");
    SUCCEEDS(graphlaunch_plan_input(plan, "x", "missing.npy"));
    FAILS(graphlaunch_plan_load(plan, device, &none), INPUT, "missing.npy");

    FAILS(graphlaunch_set(count, "steps", 4), INPUT, "graphlaunch_plan_set");
    FAILS(graphlaunch_run(NULL), INPUT, "`executable` is NULL");
    FAILS(graphlaunch_read(count, "x", x, sizeof x - 1), INPUT, "`bytes` is 15");
    FAILS(graphlaunch_read(count, "x", NULL, sizeof x), INPUT, "`to` is NULL");
    FAILS(graphlaunch_write(count, "x", NULL, sizeof x), INPUT, "`from` is NULL");
    EXPECT(graphlaunch_report(NULL) == NULL);
    graphlaunch_plan_free(plan);
    graphlaunch_plan_free(NULL);
    graphlaunch_free(count);
    graphlaunch_free(NULL);
}

static int never_step(uint64_t i, void* data) {
    (void)i, (void)data;
    abort();
}

static void a_bad_loop_is_refused_before_any_callback(void) {
    void* const unused = (void*)0x1000;
    graphlaunch_loop_options options = {0};
    if (!is_accelerated()) {
        FAILS(graphlaunch_loop(NULL, 10, 1, never_step, NULL, NULL), INPUT, "cudaStreamCreate");
        FAILS(graphlaunch_loop((void*)1, 10, 1, never_step, NULL, NULL), INPUT, "legacy default stream");
    }
    FAILS(graphlaunch_loop(unused, 10, 0, never_step, NULL, NULL), INPUT, "period must be at least 1");
    FAILS(graphlaunch_loop(unused, (uint64_t)-3, 1, never_step, NULL, NULL), INPUT, "-3, which is negative");
    FAILS(graphlaunch_loop(unused, 10, 1, NULL, NULL, NULL), INPUT, "`step` is NULL");
    FAILS(graphlaunch_loop(unused, 10, 1, never_step, NULL, &options), INPUT, "sizeof");
    options.size = sizeof options;
    options.host_every = 5;
    FAILS(graphlaunch_loop(unused, 10, 1, never_step, NULL, &options), INPUT, "set together");
}

int main(int argc, char** argv) {
    EXPECT(argc == 3 && strlen(graphlaunch_version()) >= 5 && !*graphlaunch_last_error());
    device = argv[1];
    a_plan_runs_as_often_as_asked();
    bound_memory_takes_the_buffers_place();
    an_archive_runs_from_a_file_and_from_memory(argv[2]);
    bad_input_is_a_status_with_a_message();
    a_bad_loop_is_refused_before_any_callback();
    return 0;
}
