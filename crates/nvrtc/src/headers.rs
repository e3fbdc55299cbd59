//! Stand-ins for the system headers that NVRTC cannot read.
//!
//! Each holds what device code can use of the real one. Whatever they lack is a compile error, which sends the source
//! down the next route.

use std::fs;

use crate::scratch::Scratch;
use crate::text::labelled;

/// Each text, with the names that it stands in for.
pub(crate) const STAND_INS: &[(&str, &str)] = &[
    (include_str!("headers/stddef.h"), "stddef.h cstddef stdbool.h initializer_list new"),
    (include_str!("headers/stdint.h"), "stdint.h cstdint inttypes.h cinttypes"),
    (include_str!("headers/limits.h"), "limits.h climits"),
    (include_str!("headers/float.h"), "float.h cfloat"),
    (include_str!("headers/math.h"), "math.h cmath"),
    (include_str!("headers/promotions.h"), "graphlaunch_promotions.h"),
    (include_str!("headers/stdlib.h"), "stdlib.h cstdlib stdio.h cstdio string.h cstring time.h ctime"),
    (include_str!("headers/assert.h"), "assert.h cassert"),
    (include_str!("headers/limits.hpp"), "limits"),
    (include_str!("headers/algorithm.hpp"), "algorithm"),
    (include_str!("headers/type_traits.hpp"), "type_traits"),
    (include_str!("headers/utility.hpp"), "utility"),
    (include_str!("headers/array.hpp"), "array"),
    (include_str!("headers/cuda_runtime.h"), "cuda_runtime.h cuda_runtime_api.h device_launch_parameters.h"),
    (include_str!("headers/cuda.h"), "cuda.h"),
    (include_str!("headers/cub.cuh"), "cub/cub.cuh"),
    ("#include <stdint.h>\n#include <stdlib.h>\n", HOST_ONLY),
];

/// Headers with nothing for device code but the basic types that they bring along.
const HOST_ONLY: &str = "\
    vector atomic bitset cctype cerrno chrono condition_variable cstdarg deque exception filesystem fstream functional future \
    iomanip ios iosfwd iostream istream iterator list map memory mutex numeric optional ostream queue random set \
    sstream stack stdexcept string string_view thread tuple typeinfo unordered_map unordered_set \
    ctype.h errno.h fcntl.h getopt.h malloc.h memory.h mpi.h omp.h pthread.h signal.h stdarg.h strings.h unistd.h \
    sys/mman.h sys/resource.h sys/stat.h sys/time.h sys/types.h \
    cublas_v2.h cuda_gl_interop.h cuda_profiler_api.h cufft.h curand.h cusparse.h nvToolsExt.h nvtx3/nvToolsExt.h \
    thrust/device_vector.h thrust/host_vector.h";

/// Writes every stand-in to a temporary folder.
///
/// NVRTC also takes headers in memory, but those hide every file of the same name, the user's and libcu++'s too.
pub(crate) fn unpack() -> std::io::Result<Scratch> {
    let folder = Scratch::new()?;
    folder.fill(write_stand_ins).map(|()| folder)
}

fn write_stand_ins(folder: &std::path::Path) -> std::io::Result<()> {
    for (text, names) in STAND_INS {
        let first = names.split(' ').next().unwrap_or(names);
        for name in names.split(' ') {
            let path = folder.join(name);
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            // A fixed label keeps the folder's random name out of the PTX.
            let content = if name == first {
                labelled(&format!("/graphlaunch/{name}"), text)
            } else {
                format!("#include <{first}>\n")
            };
            fs::write(path, content)?;
        }
    }
    Ok(())
}
