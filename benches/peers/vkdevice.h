// Opens the best Vulkan device, with every feature that the peers or a build use and no bounds checks.
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan.h>

#define OK(call) do { VkResult r = (call); if (r < 0) { fprintf(stderr, "failed (%d): %s\n", r, #call); exit(1); } } while (0)
#define ST(name) VK_STRUCTURE_TYPE_##name
#define COUNT(array) (sizeof array / sizeof *array)

static VkInstance instance;
static VkPhysicalDevice gpu;
static VkDevice device;
static VkQueue queue;
static VkCommandBuffer commands;
static VkPhysicalDeviceVulkan13Properties sizes = {ST(PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES)};
static VkPhysicalDeviceVulkan12Properties driver = {ST(PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES), &sizes};
static VkPhysicalDeviceVulkan11Properties subgroups = {ST(PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES), &driver};
static VkPhysicalDeviceProperties2 about = {ST(PHYSICAL_DEVICE_PROPERTIES_2), &subgroups};
static VkExtensionProperties offered[1024];
static uint32_t offered_count = COUNT(offered);

static bool offers(const char *extension) {
  for (uint32_t i = 0; i < offered_count; i++)
    if (!strcmp(offered[i].extensionName, extension)) return true;
  return false;
}

// Whether it lists square tiles of float16, with sums of either width. Any others may give wrong numbers and no error.
static bool has_tiles(uint32_t side) {
  VkCooperativeMatrixPropertiesKHR all[256];
  uint32_t count = COUNT(all), found = 0;
  for (uint32_t i = 0; i < count; i++) all[i] = (VkCooperativeMatrixPropertiesKHR){ST(COOPERATIVE_MATRIX_PROPERTIES_KHR)};
  PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR list = (void *)vkGetInstanceProcAddr(instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
  OK(list(gpu, &count, all));
  for (VkCooperativeMatrixPropertiesKHR *it = all; it < all + count; it++)
    if (it->MSize == side && it->NSize == side && it->KSize == side && it->scope == VK_SCOPE_SUBGROUP_KHR && !it->saturatingAccumulation &&
        it->AType == VK_COMPONENT_TYPE_FLOAT16_KHR && it->BType == it->AType && it->CType == it->ResultType)
      found |= (it->CType == VK_COMPONENT_TYPE_FLOAT16_KHR) | (it->CType == VK_COMPONENT_TYPE_FLOAT32_KHR) << 1;
  return found == 3;
}

static bool choose_gpu(void) {
  VkPhysicalDevice all[16];
  uint32_t count = COUNT(all);
  VkApplicationInfo application = {ST(APPLICATION_INFO), .apiVersion = VK_API_VERSION_1_3};
  if (vkCreateInstance(&(VkInstanceCreateInfo){ST(INSTANCE_CREATE_INFO), .pApplicationInfo = &application}, 0, &instance) < 0) return false;
  if (vkEnumeratePhysicalDevices(instance, &count, all) < 0) return false;
  for (uint32_t i = 0, best = 0; i < count; i++) {
    vkGetPhysicalDeviceProperties(all[i], &about.properties);
    VkPhysicalDeviceType type = about.properties.deviceType;
    uint32_t rank = type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 3 : type == VK_PHYSICAL_DEVICE_TYPE_CPU ? 1 : 2;
    if (rank > best) best = rank, gpu = all[i];
  }
  return gpu;
}

static bool open_device(void) {
  if (!choose_gpu()) return false;
  vkGetPhysicalDeviceProperties2(gpu, &about);
  OK(vkEnumerateDeviceExtensionProperties(gpu, 0, &offered_count, offered));
  VkPhysicalDeviceVulkan11Features v11 = {ST(PHYSICAL_DEVICE_VULKAN_1_1_FEATURES)};
  VkPhysicalDeviceVulkan12Features v12 = {ST(PHYSICAL_DEVICE_VULKAN_1_2_FEATURES), &v11};
  VkPhysicalDeviceVulkan13Features v13 = {ST(PHYSICAL_DEVICE_VULKAN_1_3_FEATURES), &v12};
  VkPhysicalDeviceFeatures2 features = {ST(PHYSICAL_DEVICE_FEATURES_2), &v13};
  struct { const char *name; VkStructureType features; } wanted[] = {
      {"VK_KHR_cooperative_matrix", ST(PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR)},
      {"VK_NV_cooperative_vector", ST(PHYSICAL_DEVICE_COOPERATIVE_VECTOR_FEATURES_NV)},
      {"VK_NV_cooperative_matrix2", ST(PHYSICAL_DEVICE_COOPERATIVE_MATRIX_2_FEATURES_NV)},
      {"VK_NV_raw_access_chains", ST(PHYSICAL_DEVICE_RAW_ACCESS_CHAINS_FEATURES_NV)},
      {"VK_KHR_shader_maximal_reconvergence", ST(PHYSICAL_DEVICE_SHADER_MAXIMAL_RECONVERGENCE_FEATURES_KHR)},
      {"VK_EXT_shader_atomic_float", ST(PHYSICAL_DEVICE_SHADER_ATOMIC_FLOAT_FEATURES_EXT)},
      {"VK_EXT_shader_replicated_composites", ST(PHYSICAL_DEVICE_SHADER_REPLICATED_COMPOSITES_FEATURES_EXT)}};
  const char *enabled[COUNT(wanted)];
  uint32_t enabled_count = 0;
  for (size_t i = 0; i < COUNT(wanted); i++) {
    if (!offers(wanted[i].name)) continue;
    VkBaseOutStructure *link = calloc(1, 256);  // Room for any of these structures.
    *link = (VkBaseOutStructure){wanted[i].features, features.pNext};
    features.pNext = link;
    enabled[enabled_count++] = wanted[i].name;
  }
  vkGetPhysicalDeviceFeatures2(gpu, &features);
  features.features.robustBufferAccess = v13.robustImageAccess = VK_FALSE;
  VkDeviceQueueCreateInfo first_queue = {ST(DEVICE_QUEUE_CREATE_INFO), .queueCount = 1, .pQueuePriorities = &(float){1}};
  OK(vkCreateDevice(gpu, &(VkDeviceCreateInfo){ST(DEVICE_CREATE_INFO), &features, 0, 1, &first_queue,
                                               .enabledExtensionCount = enabled_count, .ppEnabledExtensionNames = enabled}, 0, &device));
  vkGetDeviceQueue(device, 0, 0, &queue);
  VkCommandPool pool;
  OK(vkCreateCommandPool(device, &(VkCommandPoolCreateInfo){ST(COMMAND_POOL_CREATE_INFO), .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT}, 0, &pool));
  OK(vkAllocateCommandBuffers(device, &(VkCommandBufferAllocateInfo){ST(COMMAND_BUFFER_ALLOCATE_INFO), .commandPool = pool, .commandBufferCount = 1}, &commands));
  return true;
}

// In the device's memory, or with `mapped` in the host's.
static VkBuffer new_buffer(size_t bytes, void **mapped) {
  VkBufferUsageFlags usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT | VK_BUFFER_USAGE_STORAGE_BUFFER_BIT;
  VkMemoryPropertyFlags wanted = mapped ? VK_MEMORY_PROPERTY_HOST_COHERENT_BIT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  VkBuffer buffer;
  VkMemoryRequirements needs;
  VkPhysicalDeviceMemoryProperties kinds;
  VkDeviceMemory memory;
  OK(vkCreateBuffer(device, &(VkBufferCreateInfo){ST(BUFFER_CREATE_INFO), .size = bytes, .usage = usage}, 0, &buffer));
  vkGetBufferMemoryRequirements(device, buffer, &needs);
  vkGetPhysicalDeviceMemoryProperties(gpu, &kinds);
  uint32_t kind = 0;
  while (!(needs.memoryTypeBits >> kind & 1) || (kinds.memoryTypes[kind].propertyFlags & wanted) != wanted) kind++;
  OK(vkAllocateMemory(device, &(VkMemoryAllocateInfo){ST(MEMORY_ALLOCATE_INFO), 0, needs.size, kind}, 0, &memory));
  OK(vkBindBufferMemory(device, buffer, memory, 0));
  if (mapped) OK(vkMapMemory(device, memory, 0, bytes, 0, mapped));
  return buffer;
}

static void begin(void) { OK(vkBeginCommandBuffer(commands, &(VkCommandBufferBeginInfo){ST(COMMAND_BUFFER_BEGIN_INFO)})); }

// Shows the writes so far to the host and to later commands.
static void barrier(void) {
  VkMemoryBarrier all = {ST(MEMORY_BARRIER), 0, VK_ACCESS_MEMORY_WRITE_BIT, VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
  vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &all, 0, 0, 0, 0);
}

// Runs what was recorded since `begin`.
static void finish(void) {
  barrier();
  OK(vkEndCommandBuffer(commands));
  OK(vkQueueSubmit(queue, 1, &(VkSubmitInfo){ST(SUBMIT_INFO), .commandBufferCount = 1, .pCommandBuffers = &commands}, 0));
  OK(vkQueueWaitIdle(queue));
}
