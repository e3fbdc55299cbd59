//! Parses PTX, finds a kernel's effects and rewrites it, for graphlaunch.
