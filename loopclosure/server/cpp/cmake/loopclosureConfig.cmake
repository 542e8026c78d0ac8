# Defines the header-only target loopclosure::client. `loopclosure serve --cmake-dir` prints this folder.
include(CMakeFindDependencyMacro)
find_dependency(Threads)

# msgpack's own CMake package has changed its name twice; its header has not.
find_path(LOOPCLOSURE_MSGPACK_INCLUDE_DIR msgpack.hpp)
if(NOT LOOPCLOSURE_MSGPACK_INCLUDE_DIR)
  set(loopclosure_FOUND FALSE)
  set(loopclosure_NOT_FOUND_MESSAGE "msgpack.hpp was not found: install libmsgpack-cxx-dev")
  return()
endif()

if(NOT TARGET loopclosure::client)
  get_filename_component(_loopclosure_include "${CMAKE_CURRENT_LIST_DIR}/../include" ABSOLUTE)
  add_library(loopclosure::client INTERFACE IMPORTED)
  set_target_properties(loopclosure::client PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${_loopclosure_include};${LOOPCLOSURE_MSGPACK_INCLUDE_DIR}"
    INTERFACE_COMPILE_FEATURES cxx_std_17
    INTERFACE_LINK_LIBRARIES Threads::Threads)
  unset(_loopclosure_include)
endif()
