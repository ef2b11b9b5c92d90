#include <stdio.h>

#include "example.h"
#include "pico/stdlib.h"

void say(const char *line) { puts(line); }

int main(void) {
    stdio_init_all();
    return (int)run_example();
}
