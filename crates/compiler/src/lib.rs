//! The pure passes that turn a graphlaunch graph into a schedule.
