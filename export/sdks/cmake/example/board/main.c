#include <stdio.h>

#include "example.h"

void say(const char *line) { puts(line); }

int main(void) { return (int)run_example(); }
