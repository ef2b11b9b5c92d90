/* The library's version, which is that of the Python package that exported it. */
#ifndef EDGECL_VERSION_H
#define EDGECL_VERSION_H

#define EDGECL_VERSION_MAJOR 0
#define EDGECL_VERSION_MINOR 1
#define EDGECL_VERSION_PATCH 0
#define EDGECL_VERSION_STRING "0.1.0"

/* For #if: 1.2.3 is 10203. */
#define EDGECL_VERSION (EDGECL_VERSION_MAJOR * 10000 + EDGECL_VERSION_MINOR * 100 + EDGECL_VERSION_PATCH)

#endif
