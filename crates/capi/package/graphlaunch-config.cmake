# Defines the target graphlaunch::graphlaunch. Its paths are relative, so the installation can be moved.
if(NOT TARGET graphlaunch::graphlaunch)
  get_filename_component(_graphlaunch_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(graphlaunch::graphlaunch SHARED IMPORTED)
  set_target_properties(graphlaunch::graphlaunch PROPERTIES
    IMPORTED_LOCATION "${_graphlaunch_prefix}/lib/libgraphlaunch.so.1"
    IMPORTED_SONAME libgraphlaunch.so.1
    INTERFACE_INCLUDE_DIRECTORIES "${_graphlaunch_prefix}/include")
  unset(_graphlaunch_prefix)
endif()
