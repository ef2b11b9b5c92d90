if(CONFIG_EDGECL)
    zephyr_include_directories(../include)
    zephyr_library_named(edgecl)
    zephyr_library_sources(
{% for source in sources %}
        ../{{ source }}
{% endfor %}
    )
    zephyr_library_sources_ifdef(CONFIG_EDGECL_BOARD ../board/board_zephyr.c)
    zephyr_library_compile_options({{ flags | join(" ") }})
endif()
