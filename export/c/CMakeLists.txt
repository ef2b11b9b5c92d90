# In a firmware project: add_subdirectory(this folder), and target_link_libraries(firmware PRIVATE edgecl).
cmake_minimum_required(VERSION 3.13)
project(edgecl C)

file(GLOB EDGECL_SOURCES CONFIGURE_DEPENDS src/*.c)
add_library(edgecl STATIC ${EDGECL_SOURCES})
target_include_directories(edgecl PUBLIC include)
set_target_properties(edgecl PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
if(CMAKE_C_COMPILER_ID MATCHES "GNU|Clang")
    # Also in a debug build: EDGECL_STACK_BYTES is for optimised code, and learning is many times slower without.
    target_compile_options(edgecl PRIVATE -O2 -fno-math-errno)
    target_link_libraries(edgecl PUBLIC m)
endif()

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR AND NOT CMAKE_CROSSCOMPILING)
    add_executable(edgecl_example example/main.c)
    target_link_libraries(edgecl_example PRIVATE edgecl)
endif()
