// NVRTC has `assert` built in, but does not see an NDEBUG that the source defines.
#ifdef NDEBUG
#undef assert
#define assert(condition) ((void)0)
#endif
