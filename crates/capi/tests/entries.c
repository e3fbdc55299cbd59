// Calls of entries from C, on the device that the first argument names. The second is the tests' version 2 archive.

#include "expect.h"

static const int64_t PROMPT[] = {3, 4}, TOKENS[] = {5, 1, 5, 3, 0};
static const size_t SHAPE[] = {1, 2};
static const char *const FEED[] = {"token = ids", NULL}, *const COLLECT[] = {"token", NULL};
static const graphlaunch_array IDS = {"ids", "i64", 2, SHAPE, PROMPT, false};

static void it_generates_until_a_token_and_can_be_reset(graphlaunch_entries* model) {
    const graphlaunch_steps steps = {sizeof steps, 100, FEED, "token=0", COLLECT};
    for (int request = 0; request < 2; request++) {
        int64_t tokens[101];
        graphlaunch_array rest;
        SUCCEEDS(graphlaunch_entries_call(model, "prefill", &IDS, 1, NULL));
        SUCCEEDS(graphlaunch_entries_read(model, "token", tokens, sizeof tokens[0]));
        SUCCEEDS(graphlaunch_entries_call(model, "decode", NULL, 0, &steps));
        SUCCEEDS(graphlaunch_entries_read(model, "token", tokens + 1, 100 * sizeof tokens[0]));
        SUCCEEDS(graphlaunch_entries_output(model, "token", &rest));
        EXPECT(rest.rank == 3 && rest.shape[0] == 4 && rest.on_device && !strcmp(rest.element, "i64"));
        EXPECT(!memcmp(tokens, TOKENS, sizeof TOKENS) && !*graphlaunch_entries_warnings(model));
        FAILS(graphlaunch_entries_read(model, "token", tokens, 31), INPUT, "has 32 bytes");
        SUCCEEDS(graphlaunch_entries_reset(model));
    }
}

static void an_output_on_the_device_can_be_an_input(graphlaunch_entries* model) {
    int64_t doubled[2];
    graphlaunch_array earlier;
    SUCCEEDS(graphlaunch_entries_call(model, "prefill", &IDS, 1, NULL));
    SUCCEEDS(graphlaunch_entries_output(model, "doubled", &earlier));
    earlier.name = "ids";
    SUCCEEDS(graphlaunch_entries_call(model, "prefill", &earlier, 1, NULL));
    SUCCEEDS(graphlaunch_entries_read(model, "doubled", doubled, sizeof doubled));
    EXPECT(doubled[0] == 12 && doubled[1] == 16 && strstr(graphlaunch_entries_warnings(model), "given as [2]"));
}

static void bad_input_is_a_status_with_a_message(graphlaunch_entries* model) {
    const size_t huge[] = {(size_t)-1, 2};
    graphlaunch_steps steps = {0, 1, NULL, "token", NULL};
    graphlaunch_array ids = IDS;
    FAILS(graphlaunch_entries_call(model, "decode", NULL, 0, &steps), INPUT, "sizeof");
    steps.size = sizeof steps;
    FAILS(graphlaunch_entries_call(model, "decode", NULL, 0, &steps), INPUT, "OUTPUT=VALUE");
    FAILS(graphlaunch_entries_call(model, "decode", &ids, 1, NULL), INPUT, "saved for\n  ids: i64[1, 1]");
    FAILS(graphlaunch_entries_call(model, "prefill", NULL, 1, NULL), INPUT, "`inputs` is NULL");
    FAILS(graphlaunch_entries_output(model, "token", &ids), INPUT, "no outputs until a call has succeeded");
    ids.on_device = true;
    FAILS(graphlaunch_entries_call(model, "prefill", &ids, 1, NULL), INPUT, "that the device can reach");
    ids.shape = huge;
    FAILS(graphlaunch_entries_call(model, "prefill", &ids, 1, NULL), INPUT, "too large");
    FAILS(graphlaunch_entries_reset(NULL), INPUT, "NULL");
}

int main(int argc, char** argv) {
    graphlaunch_plan* archive;
    graphlaunch_entries* model;
    EXPECT(argc == 3);
    SUCCEEDS(graphlaunch_plan_open(argv[2], &archive));
    SUCCEEDS(graphlaunch_plan_load_entries(archive, argv[1], &model));
    graphlaunch_plan_free(archive);
    it_generates_until_a_token_and_can_be_reset(model);
    an_output_on_the_device_can_be_an_input(model);
    bad_input_is_a_status_with_a_message(model);
    graphlaunch_entries_free(model);
    return 0;
}
