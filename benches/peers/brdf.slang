// The twin of ../brdf.dream.
static const float PI = 3.14159265;
static const int LIGHTS = 16;
struct Material : IDifferentiable { float3 albedo; float roughness; float3 normal; float metallic; };
struct Light { float3 direction; float3 colour; };
struct Photo { float3 view; float3 colour; };
[[vk::binding(0)]] StructuredBuffer<Material> materials;
[[vk::binding(1)]] StructuredBuffer<Photo> photos;
[[vk::binding(2)]] StructuredBuffer<Light> lights;
[[vk::binding(3)]] RWStructuredBuffer<Material.Differential> slopes;

[Differentiable]
float shadowing(float cosine, float k) { return cosine / (cosine * (1 - k) + k); }

[Differentiable]
float3 reflected(Material material, no_diff float3 view, no_diff float3 light) {
    let normal = normalize(material.normal);
    let n_l = dot(normal, light);
    if (n_l <= 0) return float3(0);
    let halfway = normalize(view + light);
    let n_v = max(dot(normal, view), 0.001);
    let n_h = max(dot(normal, halfway), 0.0);

    let alpha = material.roughness * material.roughness;
    let spread = n_h * n_h * (alpha * alpha - 1) + 1;
    let distribution = alpha * alpha / (PI * spread * spread);
    let geometry = shadowing(n_l, 0.5 * alpha) * shadowing(n_v, 0.5 * alpha);
    let f0 = lerp(float3(0.04), material.albedo, material.metallic);
    let fresnel = f0 + (1 - f0) * pow(saturate(1 - dot(view, halfway)), 5.0);

    let specular = fresnel * (distribution * geometry / (4 * n_l * n_v + 0.0001));
    let diffuse = (1 - fresnel) * material.albedo * ((1 - material.metallic) / PI);
    return (diffuse + specular) * n_l;
}

[Differentiable]
float loss(Material material, no_diff Photo photo) {
    var colour = float3(0);
    [ForceUnroll] for (int k = 0; k < LIGHTS; k++) colour += reflected(material, photo.view, lights[k].direction) * lights[k].colour;
    let miss = colour - photo.colour;
    return dot(miss, miss);
}

[numthreads(64, 1, 1)]
void gradient(uint3 id : SV_DispatchThreadID) {
    var material = diffPair(materials[id.x]);
    bwd_diff(loss)(material, photos[id.x], 1.0);
    slopes[id.x] = material.d;
}
