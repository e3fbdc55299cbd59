//! Device profiles and the launch cost model of graphlaunch.
