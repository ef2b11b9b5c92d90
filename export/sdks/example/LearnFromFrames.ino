// example.c does the work. The library's BUILD.md says which flash it writes.
#include <edgecl_board.h>

#include "example.h"

void say(const char *line) { Serial.println(line); }

void setup() {
    Serial.begin(115200);
    while (!Serial && millis() < 5000) delay(10);
    run_example();
}

void loop() { delay(1000); }
