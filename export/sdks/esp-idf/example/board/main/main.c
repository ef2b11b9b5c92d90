#include <stdio.h>

#include "example.h"
#include "freertos/FreeRTOS.h"
#include "freertos/task.h"

void say(const char *line) {
    puts(line);
    vTaskDelay(1); /* the idle task feeds the watchdog */
}

void app_main(void) { run_example(); }
