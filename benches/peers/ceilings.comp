#version 450
#extension GL_EXT_control_flow_attributes : require
// The twins of ../ceilings.dream. Build with -DMULTIPLY_ADDS, -DSINES, or neither for the copy.
layout(local_size_x = 256) in;
layout(binding = 0) readonly buffer Source { vec4 source[]; };
layout(binding = 1) buffer Result { vec4 result[]; };
layout(push_constant) uniform Args { int rounds; };
void main() {
  vec4 start = source[gl_GlobalInvocationID.x], x = start;
#if defined(MULTIPLY_ADDS)
  for (int i = 0; i < rounds; i++) [[unroll]] for (int k = 0; k < 32; k++) x = fma(x, start, start);
#elif defined(SINES)
  for (int i = 0; i < rounds; i++) [[unroll]] for (int k = 0; k < 8; k++) x = sin(x);
#endif
  result[gl_GlobalInvocationID.x] = x;
}
