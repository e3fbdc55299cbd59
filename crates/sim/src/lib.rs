//! The checking CPU simulator back end of graphlaunch.
