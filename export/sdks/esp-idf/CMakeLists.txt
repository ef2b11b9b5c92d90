# An ESP-IDF component: put this folder in your project's components/.
idf_component_register(
    SRCS
{% for source in sources + adapters %}
        {{ source }}
{% endfor %}
    INCLUDE_DIRS include
    PRIV_REQUIRES esp_partition heap
)
# ESP-IDF's default is -Og, with which learning is several times slower.
target_compile_options(${COMPONENT_LIB} PRIVATE {{ flags | join(" ") }})
