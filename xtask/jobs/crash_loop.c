/* crash_loop overflow|null RATE SECONDS: its children crash RATE times a second, or with 0 as fast
   as they can. It prints how many did. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static __attribute__((noipa)) int descend(volatile int *depth) {
    volatile int next = *depth + 1;
    return descend(&next) + next;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

/* Python calls this too, so that the children are of one job. */
void crash_in_a_loop(int overflows, int rate, int seconds) {
    int crashes = 0, depth = 0;
    for (double start = now(); now() - start < seconds; crashes++) {
        pid_t child = fork();
        if (child == 0)
            _exit(descend(overflows ? &depth : NULL));
        waitpid(child, NULL, 0);
        while (rate != 0 && now() - start < (crashes + 1.0) / rate)
            usleep(1000);
    }
    printf("crashes %d\n", crashes);
    fflush(stdout);
}

int main(int argc, char **argv) {
    if (argc != 4)
        return 2;
    crash_in_a_loop(strcmp(argv[1], "overflow") == 0, atoi(argv[2]), atoi(argv[3]));
    return 0;
}
