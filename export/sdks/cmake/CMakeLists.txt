# In a firmware project: add_subdirectory(this folder), and target_link_libraries(firmware PRIVATE edgecl).
cmake_minimum_required(VERSION 3.13)
project(edgecl VERSION {{ version }} LANGUAGES C)

{% include "library.cmake" %}
if(UNIX)
    add_library(edgecl_board STATIC EXCLUDE_FROM_ALL board/board_file.c)
    target_link_libraries(edgecl_board PUBLIC edgecl)
endif()

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR AND NOT CMAKE_CROSSCOMPILING)
    add_executable(edgecl_example example/main.c)
    target_link_libraries(edgecl_example PRIVATE edgecl)
    if(UNIX)
        add_executable(edgecl_board_example example/board/main.c example/board/example.c)
        target_link_libraries(edgecl_board_example PRIVATE edgecl_board)
    endif()
endif()
