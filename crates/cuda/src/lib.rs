//! The CUDA driver back end of graphlaunch.
