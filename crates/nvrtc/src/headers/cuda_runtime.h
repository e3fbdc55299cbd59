#pragma once
// NVRTC has the device side of the runtime built in. This adds what nvcc includes along with it.
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
