mat3x2 t = turned(mat2x3(1, 2, 3, 4, 5, 6), vec2(10, 20));
results[0] = t[1].x; results[1] = t[1].y; results[2] = t[2].x; results[3] = t[2].y;
kinds_Tuple lit = lit2(kinds_Light(vec3(1, 2, 3), true, 0.5, mat2[2](mat2(0), mat2(5, 10, 9, 12))), 1);
results[4] = lit.item0.x; results[5] = lit.item0.y; results[6] = float(lit.item1);
int rows[3][2] = {{1, 2}, {3, 4}, {5, 6}};
uint count = 7u;
int first[2] = swap_ends(rows, count, 2);
results[7] = first[0]; results[8] = first[1]; results[9] = rows[0][0]; results[10] = rows[2][1]; results[11] = count;
float halves[2] = halved(0.1, float[2](1, 2049));
results[12] = halves[0]; results[13] = halves[1];
results[14] = area(kinds_Shape(1, 2));
vec4 vectors[3] = {gathered(3, 1), gathered(3, 2), bump(picture, vec2(0.5))};
for (int j = 0; j < 12; j++) { results[15 + j] = vectors[j / 4][j % 4]; }
