version: "{{ version }}"
description: "{{ description }}"
license: "Apache-2.0"
dependencies:
  idf: ">=5.0"
