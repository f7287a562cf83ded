// What loops.dream does, in scalar C on one thread. It prints the same lines.
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

int n = 1 << 20, side = 256, steps = 64, depth = 28;
float *xs, *ys, *out;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

static void report(const char *name, double (*volatile work)(void)) {
    double best = 1e30, result = 0;
    for (int round = 0; round < 15; round++) {
        double start = now();
        result = work();
        best = fmin(best, now() - start);
    }
    printf("%s %g %.9g\n", name, best, result);
}

static double saxpy(void) {
    for (int i = 0; i < n; i++) out[i] = 2.5f * xs[i] + ys[i];
    return out[n - 1];
}

static double product(void) {
    for (int i = 0; i < side; i++)
        for (int j = 0; j < side; j++) {
            float sum = 0;
            for (int k = 0; k < side; k++) sum += xs[i * side + k] * ys[k * side + j];
            out[i * side + j] = sum;
        }
    return out[side + 1];
}

static double sieve(void) {
    int limit = n, count = 0;
    char *crossed = calloc(limit, 1);
    for (int p = 2; p < limit; p++)
        if (!crossed[p]) {
            count++;
            for (int multiple = p + p; multiple < limit; multiple += p) crossed[multiple] = 1;
        }
    free(crossed);
    return count;
}

static double insertion_sort(void) {
    static float sorted[4000];
    for (int i = 0; i < 4000; i++) {
        int j = i;
        for (; j > 0 && sorted[j - 1] > xs[i]; j--) sorted[j] = sorted[j - 1];
        sorted[j] = xs[i];
    }
    return sorted[2000];
}

static double list(void) {
    int *numbers = NULL, count = 0, room = 0, wanted = n;
    for (int i = 0; i < wanted; i++) {
        if (count == room) numbers = realloc(numbers, (room = 2 * room + 4) * sizeof(int));
        numbers[count++] = i ^ 5;
    }
    int64_t total = 0;
    for (int i = 0; i < count; i++) total += numbers[i];
    free(numbers);
    return total;
}

static int fibonacci_of(int k) { return k < 2 ? k : fibonacci_of(k - 1) + fibonacci_of(k - 2); }
static double fibonacci(void) { return fibonacci_of(depth); }
static double map(void) { return saxpy(), out[0]; }
static double matrix(void) { return product(), out[0]; }

static double fit(void) {
    double sum = 0;
    for (int i = 0; i < n; i++) sum += 2.0f * (0.5f * xs[i] - ys[i]) * xs[i];
    return sum;
}

static double histogram(void) {
    double bins[65] = {0};
    for (int i = 0; i < n; i++) bins[(int)(xs[i] * 64.0f)] += ys[i];
    return bins[0];
}

static double pendulum(void) {
    for (int i = 0; i < 4096; i++) {
        float angle = xs[i], speed = ys[i];
        for (int step = 0; step < steps; step++) {
            speed -= 0.01f * sinf(angle);
            angle += 0.01f * speed;
        }
        out[i] = angle;
    }
    return out[0];
}

// Each stretch between barriers is a loop over the workgroup's threads.
static double tree(void) {
    for (int group = 0; group < n / 64; group++) {
        float tile[64];
        for (int lane = 0; lane < 64; lane++) tile[lane] = xs[group * 64 + lane] * ys[group * 64 + lane];
        for (int reach = 32; reach > 0; reach /= 2)
            for (int lane = 0; lane < 64; lane++)
                if (lane < reach) tile[lane] += tile[lane + reach];
        out[group] = tile[0];
    }
    return out[0];
}

int main(void) {
    xs = malloc(4 * n), ys = malloc(4 * n), out = malloc(4 * n);
    uint32_t state = 1;
    for (int i = 0; i < 2 * n; i++) {
        state ^= state << 13, state ^= state >> 17, state ^= state << 5;
        (i % 2 ? ys : xs)[i / 2] = state / 4294967296.0;
    }
    report("saxpy", saxpy);
    report("product", product);
    report("sieve", sieve);
    report("insertion_sort", insertion_sort);
    report("list", list);
    report("fibonacci", fibonacci);
    report("kernel_map", map);
    report("kernel_fit", fit);
    report("kernel_histogram", histogram);
    report("kernel_pendulum", pendulum);
    report("kernel_matrix", matrix);
    report("kernel_tree", tree);
}
