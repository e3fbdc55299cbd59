#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <graphlaunch.h>

#define EXPECT(truth)                                                                                    \
    do {                                                                                                 \
        if (!(truth)) {                                                                                  \
            fprintf(stderr, "%s:%d: %s\nlast error: %s\n", __FILE__, __LINE__, #truth, graphlaunch_last_error()); \
            exit(1);                                                                                     \
        }                                                                                                \
    } while (0)

#define SUCCEEDS(call) EXPECT((call) == GRAPHLAUNCH_OK)
#define FAILS(call, kind, words) EXPECT((call) == GRAPHLAUNCH_ERROR_##kind && strstr(graphlaunch_last_error(), words))

// The stand-in for the driver batches a loop's steps in the place of captures.
static inline bool is_accelerated(void) { return getenv("LD_PRELOAD") && strstr(getenv("LD_PRELOAD"), "graphlaunch"); }
