float2x3 t = turned(float3x2(1, 4, 2, 5, 3, 6), float2(10, 20));
results[0] = t[0][1]; results[1] = t[1][1]; results[2] = t[0][2]; results[3] = t[1][2];
kinds_Light light = {float3(1, 2, 3), true, 0.5, {float2x2(0, 0, 0, 0), float2x2(5, 9, 10, 12)}};
kinds_Tuple lit = lit2(light, 1);
results[4] = lit.item0.x; results[5] = lit.item0.y; results[6] = float(lit.item1);
int rows[3][2] = {{1, 2}, {3, 4}, {5, 6}};
uint count = 7u;
int first[2] = swap_ends(rows, count, 2);
results[7] = first[0]; results[8] = first[1]; results[9] = rows[0][0]; results[10] = rows[2][1]; results[11] = count;
float pair[2] = {1, 2049};
float halves[2] = halved(0.1, pair);
results[12] = halves[0]; results[13] = halves[1];
kinds_Shape circle = {1, 2};
results[14] = area(circle);
float4 vectors[3] = {gathered(3, 1), gathered(3, 2), bump(picture, float2(0.5, 0.5))};
for (int j = 0; j < 12; j++) { results[15 + j] = vectors[j / 4][j % 4]; }
