//! Executes graphlaunch schedules over a back end.
