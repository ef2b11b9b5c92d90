add_library(edgecl STATIC
{% for source in sources %}
    {{ source }}
{% endfor %}
)
target_include_directories(edgecl PUBLIC include)
set_target_properties(edgecl PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
if(CMAKE_C_COMPILER_ID MATCHES "GNU|Clang")
    # Also in a debug build: EDGECL_STACK_BYTES is for optimised code, and learning is many times slower without.
    target_compile_options(edgecl PRIVATE {{ flags | join(" ") }})
    target_link_libraries(edgecl PUBLIC m)
endif()

