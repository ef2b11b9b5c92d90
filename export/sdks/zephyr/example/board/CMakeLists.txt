cmake_minimum_required(VERSION 3.20)
get_filename_component(EDGECL_FOLDER ${CMAKE_CURRENT_LIST_DIR}/../.. ABSOLUTE)
list(APPEND EXTRA_ZEPHYR_MODULES ${EDGECL_FOLDER})
find_package(Zephyr REQUIRED HINTS $ENV{ZEPHYR_BASE})
project(edgecl_board_example)

target_sources(app PRIVATE main.c example.c)
