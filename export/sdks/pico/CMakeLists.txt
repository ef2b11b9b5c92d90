# In a Pico SDK project: add_subdirectory(this folder), and target_link_libraries(firmware PRIVATE edgecl_board).
if(NOT TARGET pico_flash)
    message(FATAL_ERROR "Add this folder to a Pico SDK project, after the SDK's start: see BUILD.md.")
endif()

{% include "library.cmake" %}
target_compile_options(edgecl PRIVATE -ffunction-sections -fdata-sections)

# As the SDK's own libraries are, it is compiled with the program, and so with that program's settings.
add_library(edgecl_board INTERFACE)
target_sources(edgecl_board INTERFACE ${CMAKE_CURRENT_LIST_DIR}/board/board_pico.c)
target_link_libraries(edgecl_board INTERFACE edgecl hardware_flash pico_flash)

add_executable(edgecl_board_example EXCLUDE_FROM_ALL example/board/main.c example/board/example.c)
target_compile_definitions(edgecl_board_example PRIVATE PICO_STACK_SIZE=0x1000)
target_link_libraries(edgecl_board_example PRIVATE edgecl_board pico_stdlib)
pico_add_extra_outputs(edgecl_board_example)
