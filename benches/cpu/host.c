// What host.dream does.
#include "harness.h"

static double saxpy(void) {
    for (int i = 0; i < n; i++) out[i] = 2.5f * xs[i] + ys[i];
    return 0;
}

static double dot(void) {
    double sum = 0;
    for (int i = 0; i < n; i++) sum += xs[i] * ys[i];
    return sum;
}

static double product(void) {
    int width = side / 5;
    for (int i = 0; i < width; i++)
        for (int j = 0; j < width; j++) {
            float sum = 0;
            for (int k = 0; k < width; k++) sum += xs[i * width + k] * ys[k * width + j];
            out[i * width + j] = sum;
        }
    return 0;
}

static double stencil(void) {
    for (int y = 1; y < side - 1; y++)
        for (int x = 1; x < side - 1; x++) {
            int i = y * side + x;
            out[i] = xs[i - 1] + xs[i + 1] + xs[i - side] + xs[i + side] - 3.0f * xs[i];
        }
    return 0;
}

float **rows;

static double jagged(void) {
    for (int y = 0; y < side; y++)
        for (int x = 0; x < side; x++) out[x] += rows[y][x] * ys[y];
    return 0;
}

typedef struct { float x, y, z, vx, vy, vz, mass; } Particle;
Particle *particles;

static double structs(void) {
    int count = n / 64;
    for (int i = 0; i < count; i++) particles[i] = (Particle){0, 0, 0, 1, 2, 3, i % 5};
    for (int step = 0; step < 32; step++)
        for (Particle *p = particles; p < particles + count; p++) {
            p->vy -= 0.01f * p->mass;
            p->x += p->vx * 0.5f, p->y += p->vy * 0.5f, p->z += p->vz * 0.5f;
        }
    double total = 0;
    for (int i = 0; i < count; i++) total += particles[i].x + particles[i].y + particles[i].z;
    return total;
}

static double forces(void) {
    for (int i = 0; i < side; i++)
        for (int j = 0; j < side; j++) {
            float dx = xs[j] - xs[i], dy = ys[j] - ys[i], squared = dx * dx + dy * dy + 0.01f;
            out[i] += dx * dx / (squared * sqrtf(squared));
        }
    return 0;
}

static double count_above(void) {
    int count = 0;
    for (int i = 0; i < n; i++)
        if (xs[i] > 0.5f) count++;
    return count;
}

static double extremes(void) {
    float largest = 0;
    for (int i = 0; i < n; i++) {
        out[i] = xs[i] > ys[i] ? xs[i] : ys[i];
        if (xs[i] > largest) largest = xs[i];
    }
    return largest;
}

static double histogram(void) {
    int bins[257] = {0};
    for (int i = 0; i < n; i++) bins[(int)(xs[i] * 256.0f)]++;
    for (int bin = 0; bin < 257; bin++) out[bin] = bins[bin];
    return 0;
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
    for (int i = 0; i < 3 * side; i++) {
        float x = xs[i];
        int j = i;
        for (; j > 0 && out[j - 1] > x; j--) out[j] = out[j - 1];
        out[j] = x;
    }
    return 0;
}

static void sort_between(float *numbers, int low, int high) {
    if (low >= high) return;
    float pivot = numbers[(low + high) / 2];
    int i = low, j = high;
    while (i <= j) {
        while (numbers[i] < pivot) i++;
        while (numbers[j] > pivot) j--;
        if (i <= j) {
            float held = numbers[i];
            numbers[i++] = numbers[j];
            numbers[j--] = held;
        }
    }
    sort_between(numbers, low, j);
    sort_between(numbers, i, high);
}

static double quicksort(void) {
    for (int i = 0; i < n / 32; i++) out[i] = xs[i];
    sort_between(out, 0, n / 32 - 1);
    return 0;
}

static int least(int a, int b) { return a < b ? a : b; }

static double edit_distance(void) {
    int count = side, *above = calloc(count + 1, 4), *row = calloc(count + 1, 4);
    for (int j = 0; j <= count; j++) above[j] = j;
    for (int i = 1; i <= count; i++) {
        row[0] = i;
        for (int j = 1; j <= count; j++)
            row[j] = least(above[j - 1] + (((i * i) & 3) != ((j * 7) & 3)), least(above[j], row[j - 1]) + 1);
        int *spare = above;
        above = row, row = spare;
    }
    int distance = above[count];
    free(above), free(row);
    return distance;
}

static double growing_list(void) {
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

static double list_indexing(void) {
    for (int i = 1; i < n; i++) out[i] = xs[i] + xs[i - 1];
    return 0;
}

typedef struct { float *pixels; int width; } Image;
Image *image;

static float at(Image *image, int x, int y) { return image->pixels[y * image->width + x]; }

static double methods(void) {
    for (int y = 0; y < image->width; y++)
        for (int x = 1; x < image->width; x++) out[y * image->width + x] = at(image, x, y) + at(image, x - 1, y);
    return 0;
}

float gain;

static double globals(void) {
    for (int i = 0; i < n; i++) out[i] = gain * xs[i];
    return 0;
}

static double random_draws(void) {
    uint32_t state = 7;
    for (int i = 0; i < n; i++) out[i] = draw(&state) / 4294967296.0;
    return 0;
}

static int escape_time(float x, float y) {
    float re = 0, im = 0;
    int steps = 0;
    for (; steps < 32 && re * re + im * im < 4.0f; steps++) {
        float next = re * re - im * im + x;
        im = 2.0f * re * im + y;
        re = next;
    }
    return steps;
}

static double calls(void) {
    for (int i = 0; i < n / 32; i++) out[i] = escape_time(xs[i] - 0.5f, ys[i]);
    return 0;
}

static float twice_and_one(float x) { return 2.0f * x + 1.0f; }
float (*change)(float) = twice_and_one;

static double lambdas(void) {
    for (int i = 0; i < n; i++) out[i] = change(xs[i]);
    return 0;
}

static double gradient(void) {
    double total = 0;
    for (int i = 0; i < n / 4; i++) {
        float decayed = expf(-0.6f * xs[i]), twice = 2.0f * (2.0f * decayed + 0.25f - ys[i]);
        total += twice * decayed + twice * 2.0f * decayed * xs[i] + twice;
    }
    return total;
}

int depth = 30;
static int fibonacci_of(int k) { return k < 2 ? k : fibonacci_of(k - 1) + fibonacci_of(k - 2); }
static double fibonacci(void) { return fibonacci_of(depth); }

typedef struct Tree { struct Tree *left, *right; } Tree;

static Tree *grow(int depth) {
    Tree *tree = malloc(sizeof(Tree));
    tree->left = depth > 0 ? grow(depth - 1) : NULL;
    tree->right = depth > 0 ? grow(depth - 1) : NULL;
    return tree;
}

static int size(Tree *tree) { return tree->left ? 1 + size(tree->left) + size(tree->right) : 1; }

static void fell(Tree *tree) {
    if (tree->left) fell(tree->left), fell(tree->right);
    free(tree);
}

static double trees(void) {
    Tree *tree = grow(15);
    int nodes = size(tree);
    fell(tree);
    return nodes;
}

int main(int argc, char **argv) {
    prepare(argv);
    rows = malloc(side * sizeof(float *)), particles = malloc(n / 64 * sizeof(Particle));
    for (int y = 0; y < side; y++) rows[y] = memcpy(malloc(4 * side), xs + y * side, 4 * side);
    image = &(Image){xs, side}, gain = ys[0];
    REPORT(saxpy), REPORT(dot), REPORT(product), REPORT(stencil), REPORT(jagged), REPORT(structs);
    REPORT(forces), REPORT(count_above), REPORT(extremes), REPORT(histogram), REPORT(sieve);
    REPORT(insertion_sort), REPORT(quicksort), REPORT(edit_distance), REPORT(growing_list);
    REPORT(list_indexing), REPORT(methods), REPORT(globals), REPORT(random_draws), REPORT(calls);
    REPORT(lambdas), REPORT(gradient), REPORT(fibonacci), REPORT(trees);
}
