/* As one_line.cpp. */

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <agentbox/agentbox.h>

static void check(agentbox_error* error) {
    if (error == NULL) return;
    fprintf(stderr, "%s\n", agentbox_error_message(error));
    exit(1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(void) {
    agentbox_sandbox* box = NULL;
    check(agentbox_finish_sandbox(agentbox_open(NULL, NULL), &box));
    for (int count = 0, number = 0; scanf("%d", &count) == 1;) {
        const double began = now();
        while (count-- > 0) {
            char source[32];
            snprintf(source, sizeof source, "print(6 * %d)", number);
            agentbox_request* job = agentbox_request_new(NULL);
            agentbox_request_set_text(job, "source", source);
            agentbox_value* result = NULL;
            check(agentbox_finish(agentbox_run(box, job), &result));
            check(agentbox_result_check(result));
            if (atoi(agentbox_value_bytes(result, "stdout", NULL)) != 6 * number++) return 1;
            agentbox_value_free(result);
            agentbox_request_free(job);
        }
        printf("%.9f\n", now() - began);
        fflush(stdout);
    }
    agentbox_sandbox_free(box);
    return 0;
}
