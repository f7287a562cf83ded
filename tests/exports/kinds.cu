const auto t = turned({{1, 2, 3}, {4, 5, 6}}, {10, 20});
results[0] = t.c1.x; results[1] = t.c1.y; results[2] = t.c2.x; results[3] = t.c2.y;
kinds_Light light = {{1, 2, 3}, true, 0.5f};
light.turns[1] = {{5, 10}, {9, 12}};
const auto lit = lit2(light, 1);
results[4] = lit.item0.x; results[5] = lit.item0.y; results[6] = lit.item1;
kinds_int_x2_x3 rows = {1, 2, 3, 4, 5, 6};
unsigned count = 7;
const auto first = swap_ends(rows, count, 2);
results[7] = first[0]; results[8] = first[1]; results[9] = rows[0][0]; results[10] = rows[2][1]; results[11] = count;
const auto halves = halved(0.1f, {1, 2049});
results[12] = halves[0]; results[13] = halves[1];
results[14] = area({1, 2});
const float texels[] = {0, 1, 0.2f, 0.6f, 1};
const float4 vectors[] = {
    gathered(buffer3, 2, buffer4, 3, 1), gathered(buffer3, 2, buffer4, 3, 2), bump(texels, 5, {2, 2, 2, 1, 1, 9}, {0.5f, 0.5f}),
};
for (int j = 0; j < 12; j++) { results[15 + j] = (&vectors[j / 4].x)[j % 4]; }
