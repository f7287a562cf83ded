// What kernels.dream does, in scalar C. With -fopenmp, each outermost loop is spread over the cores.
#include "harness.h"

#define PARALLEL _Pragma("omp parallel for")

static float at_least(float x, float low) { return x > low ? x : low; }
static float at_most(float x, float high) { return x < high ? x : high; }
static int within(int x, int high) { return x < 0 ? 0 : x > high ? high : x; }

static double map(void) {
    PARALLEL for (int i = 0; i < n; i++) out[i] = 2.5f * xs[i] + ys[i];
    return 0;
}

static double activation(void) {
    PARALLEL for (int i = 0; i < n; i++) out[i] = at_least(xs[i] - 0.5f, 0) + at_most(at_least(ys[i], 0.25f), 0.75f);
    return 0;
}

static double fit(void) {
    double sum = 0;
#pragma omp parallel for reduction(+ : sum)
    for (int i = 0; i < n; i++) sum += 2.0f * (0.5f * xs[i] - ys[i]) * xs[i];
    return sum;
}

static double histogram(void) {
    double bins[65] = {0};
#pragma omp parallel for reduction(+ : bins)
    for (int i = 0; i < n; i++) bins[(int)(xs[i] * 64.0f)] += ys[i];
    for (int bin = 0; bin < 65; bin++) out[bin] = bins[bin];
    return 0;
}

static double gather(void) {
    PARALLEL for (int i = 0; i < n; i++) out[i] = ys[(int)(xs[i] * 4096.0f)];
    return 0;
}

static double stencil(void) {
    PARALLEL for (int y = 1; y < side - 1; y++)
        for (int x = 1; x < side - 1; x++) {
            int i = y * side + x;
            out[i] = xs[i - 1] + xs[i + 1] + xs[i - side] + xs[i + side] - 3.0f * xs[i];
        }
    return 0;
}

static double blur(void) {
    PARALLEL for (int y = 0; y < side; y++)
        for (int x = 0; x < side; x++) {
            float sum = 0;
            for (int dy = -1; dy < 2; dy++)
                for (int dx = -1; dx < 2; dx++) sum += xs[within(y + dy, side - 1) * side + within(x + dx, side - 1)];
            out[y * side + x] = sum / 9.0f;
        }
    return 0;
}

static double transpose(void) {
    PARALLEL for (int top = 0; top < side; top += 16)
        for (int left = 0; left < side; left += 16)
            for (int y = top; y < top + 16; y++)
                for (int x = left; x < left + 16; x++) out[y * side + x] = xs[x * side + y];
    return 0;
}

static double matrix(void) {
    int width = side / 64 * 16;
    PARALLEL for (int y = 0; y < width; y++)
        for (int x = 0; x < width; x++) {
            float sum = 0;
            for (int k = 0; k < width; k++) sum += xs[y * width + k] * ys[k * width + x];
            out[y * width + x] = sum;
        }
    return 0;
}

static double vectors(void) {
    PARALLEL for (int i = 0; i < n; i++) {
        float length = sqrtf(xs[i] * xs[i] + ys[i] * ys[i] + 1.0f);
        float x = xs[i] / length, y = ys[i] / length, z = 1.0f / length, twice = 2.0f * (0.6f * y - 0.8f * z);
        out[i] = 0.6f * -(twice * x) + 0.8f * (-0.8f - twice * z);
    }
    return 0;
}

// The nearest float16, for a number from 0 up to the largest. Few C compilers have the type.
static float to_half(float x) {
    union { float number; uint32_t bits; } power = {at_least(x, 0x1p-14f)};
    power.bits &= 0x7f800000;
    return x + power.number * 8192.0f - power.number * 8192.0f;
}

static double halves(void) {
    PARALLEL for (int i = 0; i < n; i++) out[i] = to_half(to_half(to_half(xs[i]) * to_half(ys[i])) + 0.5f);
    return 0;
}

enum { MOST_STEPS = 64 };
int steps = MOST_STEPS;

static double pendulum(void) {
    PARALLEL for (int i = 0; i < n / 64; i++) {
        float angle = xs[i], speed = ys[i];
        for (int step = 0; step < steps; step++) speed -= 0.01f * sinf(angle), angle += 0.01f * speed;
        out[i] = angle;
    }
    return 0;
}

static double pendulum_gradient(void) {
    PARALLEL for (int i = 0; i < n / 64; i++) {
        float angles[MOST_STEPS], angle = xs[i], speed = ys[i], d_angle = 1, d_speed = 0;
        for (int step = 0; step < steps; step++)
            angles[step] = angle, speed -= 0.01f * sinf(angle), angle += 0.01f * speed;
        for (int step = steps - 1; step >= 0; step--)
            d_speed += 0.01f * d_angle, d_angle -= 0.01f * d_speed * cosf(angles[step]);
        out[i] = d_angle;
    }
    return 0;
}

static double network(void) {
    PARALLEL for (int i = 0; i < n / 64; i++) {
        float hidden[16] = {0}, sum = 0;
        for (int row = 0; row < 16; row++)
            for (int column = 0; column < 16; column++)
                hidden[row] += (ys[row * 16 + column] - 0.5f) * xs[i * 16 + column];
        for (int row = 0; row < 16; row++) sum += ys[256 + row] * at_least(hidden[row], 0);
        out[i] = sum;
    }
    return 0;
}

// Each stretch between barriers is a loop over the workgroup's threads.
static double tree(void) {
    PARALLEL for (int group = 0; group < n / 64; group++) {
        float tile[64];
        for (int lane = 0; lane < 64; lane++) tile[lane] = xs[group * 64 + lane] * ys[group * 64 + lane];
        for (int reach = 32; reach > 0; reach /= 2)
            for (int lane = 0; lane < 64; lane++)
                if (lane < reach) tile[lane] += tile[lane + reach];
        out[group] = tile[0];
    }
    return 0;
}

#define EACH_THREAD for (int y = 0; y < 16; y++) for (int x = 0; x < 16; x++)

static double tiled_matrix(void) {
    int width = side / 64 * 16;
    PARALLEL for (int group = 0; group < width * width / 256; group++) {
        int top = group / (width / 16) * 16, first = group % (width / 16) * 16;
        float left[256], right[256], sums[256] = {0};
        for (int start = 0; start < width; start += 16) {
            EACH_THREAD {
                left[y * 16 + x] = xs[(top + y) * width + start + x];
                right[y * 16 + x] = ys[(start + y) * width + first + x];
            }
            EACH_THREAD for (int k = 0; k < 16; k++) sums[y * 16 + x] += left[y * 16 + k] * right[k * 16 + x];
        }
        EACH_THREAD out[(top + y) * width + first + x] = sums[y * 16 + x];
    }
    return 0;
}

typedef struct { float x, y, vx, vy; } Body;

static double structs(void) {
    PARALLEL for (int i = 0; i < n / 4; i++) {
        Body body = ((Body *)xs)[i];
        float vx = body.vx - body.x * 0.1f, vy = body.vy - body.y * 0.1f;
        ((Body *)out)[i] = (Body){body.x + vx * 0.5f, body.y + vy * 0.5f, vx, vy};
    }
    return 0;
}

int main(int argc, char **argv) {
    prepare(argv);
    REPORT(map), REPORT(activation), REPORT(fit), REPORT(histogram), REPORT(gather), REPORT(stencil);
    REPORT(blur), REPORT(transpose), REPORT(matrix), REPORT(vectors), REPORT(halves), REPORT(pendulum);
    REPORT(pendulum_gradient), REPORT(network), REPORT(tree), REPORT(tiled_matrix), REPORT(structs);
}
