let t = turned(mat2x3f(1, 2, 3, 4, 5, 6), vec2f(10, 20));
results[0] = t[1].x; results[1] = t[1].y; results[2] = t[2].x; results[3] = t[2].y;
let lit = lit2(kinds_Light(vec3f(1, 2, 3), true, 0.5, array(mat2x2f(), mat2x2f(5, 10, 9, 12))), 1);
results[4] = lit.item0.x; results[5] = lit.item0.y; results[6] = f32(lit.item1);
var rows = array(array(1, 2), array(3, 4), array(5, 6));
var count = 7u;
let first = swap_ends(&rows, &count, 2);
results[7] = f32(first[0]); results[8] = f32(first[1]); results[9] = f32(rows[0][0]); results[10] = f32(rows[2][1]); results[11] = f32(count);
let halves = halved(0.1, array(1, 2049));
results[12] = halves[0]; results[13] = halves[1];
results[14] = area(kinds_Shape(1, 2));
let vectors = array(gathered(3, 1), gathered(3, 2), bump(picture, vec2f(0.5)));
for (var j = 0; j < 12; j++) { results[15 + j] = vectors[j / 4][j % 4]; }
