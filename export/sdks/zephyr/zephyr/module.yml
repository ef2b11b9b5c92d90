name: edgecl
build:
  cmake: zephyr
  kconfig: zephyr/Kconfig
