#include <zephyr/kernel.h>

#include "example.h"

void say(const char *line) { printk("%s\n", line); }

int main(void) {
    run_example();
    return 0;
}
