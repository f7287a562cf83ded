// What harness.dream does: the same data, the same timing, the same lines.
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { ROUNDS = 9 };

// They are not static, so that C knows no more of the sizes than Dream does.
int side, n;
float *xs, *ys, *out;

static uint32_t draw(uint32_t *state) {
    uint32_t x = *state;
    x ^= x << 13, x ^= x >> 17, x ^= x << 5;
    return *state = x;
}

static char **names;

static int is_wanted(const char *name) {
    for (char **each = names; *each; each++)
        if (!strcmp(*each, name)) return 1;
    return !*names;
}

static void prepare(char **argv) {
    names = argv + 2;
    side = atoi(argv[1]), n = side * side;
    xs = malloc(4L * n), ys = malloc(4L * n), out = malloc(4L * n);
    uint32_t state = 1;
    for (int i = 0; i < n; i++) xs[i] = draw(&state) / 4294967296.0, ys[i] = draw(&state) / 4294967296.0;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

// Prints the best time in ms, and a digest of the result and of all that was written to `out`.
static void report(const char *name, double (*volatile work)(void)) {
    if (!is_wanted(name)) return;
    double best = 1e30, digest = 0;
    for (int round = 0; round < ROUNDS; round++) {
        memset(out, 0, 4L * n);
        double start = now();
        digest = work();
        best = fmin(best, now() - start);
    }
    for (int i = 0; i < n; i++) digest += (double)out[i] * (1 + i % 7);
    printf("%s %g %.17g\n", name, best, digest);
}

#define REPORT(work) report(#work, work)
