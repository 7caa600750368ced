// A stand-in for libcuda, so that the real PyCUDA can drive kernels on the emulator.
//
// It is as strict as the driver about contexts, sizes, shared memory and the bytes of a launch's arguments, and a
// fault stays until the process ends. Its clock is made up: it moves 1 ns for each byte copied and 5 us for a launch,
// which are halved if its inputs are still in the cache, and doubled if a memset has left the cache dirty.
#include <dlfcn.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include <map>
#include <string>

#include "emulator.h"

enum Result { OK, INVALID = 1, NO_MEMORY = 2, STUB = 34, NO_DEVICE = 100, BAD_IMAGE = 200, NO_CONTEXT = 201,
              NOT_FOUND = 500, BAD_ADDRESS = 700, FAILED = 719 };

struct Kernel {
  bool (*launch)(dim3, dim3, size_t, size_t, char*, size_t);
  bool evicts;
  size_t allowed = 48 * 1024;
};

constexpr size_t MEMORY = 64 << 20, L2 = 1 << 20, PAGE = 4096, GUARD = 1 << 24;
static std::map<char*, size_t> allocations;
static int contexts;
static Result fault;
static sigjmp_buf escape;
static double now;
static bool is_cached, is_dirty;

static int setting(const char* name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

static bool is_allocated(char* start, size_t bytes) {
  const auto after = allocations.upper_bound(start);
  return after != allocations.begin() && start + bytes <= std::prev(after)->first + std::prev(after)->second;
}

#define REQUIRE(test, result) \
  if (!contexts || fault || !(test)) return !contexts ? NO_CONTEXT : fault ? fault : result

extern "C" {
int irtool_poison = 0xee;
volatile unsigned irtool_place[7];
void irtool_fail(const char*, const char*) { siglongjmp(escape, FAILED); }

int cuGetErrorString(Result result, const char** text) {
  static const std::map<Result, const char*> texts = {
      {INVALID, "invalid argument"}, {NO_MEMORY, "out of memory"}, {STUB, "CUDA driver is a stub library"},
      {NO_DEVICE, "no CUDA-capable device is detected"}, {BAD_IMAGE, "device kernel image is invalid"},
      {NO_CONTEXT, "invalid device context"}, {NOT_FOUND, "named symbol not found"},
      {BAD_ADDRESS, "an illegal memory access was encountered"}, {FAILED, "unspecified launch failure"}};
  *text = texts.at(result);
  return OK;
}

int cuInit(unsigned) { return setting("STAND_IN_INIT", OK); }
int cuDeviceGetCount(int* count) { return *count = 1, OK; }
int cuDeviceGet(int* device, int) { return *device = 0, OK; }
int cuDeviceGetName(char* name, int, int) { return strcpy(name, "Stand-in"), OK; }
int cuDeviceGetAttribute(int* value, int which, int) { return *value = L2, which == 38 ? OK : INVALID; }
int cuDeviceComputeCapability(int* major, int* minor, int) {
  return *major = setting("STAND_IN_SM", 90) / 10, *minor = setting("STAND_IN_SM", 90) % 10, OK;
}
int cuDevicePrimaryCtxRetain(void** context, int) { return *context = &contexts, OK; }
int cuCtxPushCurrent_v2(void*) { return ++contexts, OK; }
int cuCtxPopCurrent_v2(void** context) { return *context = &contexts, --contexts, OK; }
int cuDevicePrimaryCtxRelease_v2(int) { return OK; }
int cuCtxSynchronize() { return fault; }

int cuMemGetInfo_v2(size_t* available, size_t* total) { return *available = *total = MEMORY, OK; }
int cuMemAlloc_v2(char** memory, size_t bytes) {
  size_t total = bytes;
  for (const auto& each : allocations) total += each.second;
  REQUIRE(bytes && total <= MEMORY, bytes ? NO_MEMORY : INVALID);
  const size_t length = (bytes + PAGE - 1) / PAGE * PAGE;
  *memory = (char*)mmap(nullptr, length + GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
  mprotect(*memory, length, PROT_READ | PROT_WRITE);
  return allocations[*memory] = bytes, OK;
}
int cuMemFree_v2(char* memory) {
  REQUIRE(allocations.count(memory), INVALID);
  munmap(memory, allocations[memory] + GUARD);
  return allocations.erase(memory), OK;
}
int cuMemcpyHtoD_v2(char* to, char* from, size_t bytes) {
  REQUIRE(is_allocated(to, bytes), INVALID);
  return memcpy(to, from, bytes), is_cached = true, OK;
}
int cuMemcpyDtoH_v2(char* to, char* from, size_t bytes) {
  REQUIRE(is_allocated(from, bytes), INVALID);
  return memcpy(to, from, bytes), OK;
}
int cuMemcpyDtoD_v2(char* to, char* from, size_t bytes) {
  REQUIRE(is_allocated(from, bytes), INVALID);
  return now += bytes * 1e-6, cuMemcpyHtoD_v2(to, from, bytes);
}
int cuMemsetD8_v2(char* to, unsigned char value, size_t bytes) {
  REQUIRE(is_allocated(to, bytes), INVALID);
  return memset(to, value, bytes), now += 1, is_cached &= bytes < L2, is_dirty = true, OK;
}

// tests/stand_in.py puts the path of the emulator's build, and a NUL, in front of the cubin.
int cuModuleLoadDataEx(void** module, const char* image, unsigned, int*, size_t* values) {
  values[1] = values[3] = 0;  // the lengths of the logs
  REQUIRE(!memcmp(image + strlen(image) + 1, "\177ELF", 4) && (*module = dlopen(image, RTLD_NOW)), BAD_IMAGE);
  return OK;
}
int cuModuleUnload(void* module) { return dlclose(module), OK; }
int cuModuleGetFunction(Kernel** kernel, void* module, const char* name) {
  void* const found = dlsym(module, (std::string("stand_in_") + name).c_str());
  REQUIRE(found, NOT_FOUND);
  return *kernel = new Kernel{(decltype(Kernel::launch))found, !strcmp(name, "evict")}, OK;
}
int cuFuncSetBlockShape(Kernel*, int, int, int) { return OK; }
int cuFuncSetAttribute(Kernel* kernel, int which, int value) {
  REQUIRE(which == cudaFuncAttributeMaxDynamicSharedMemorySize && value <= 227 * 1024, INVALID);
  return kernel->allowed = value, OK;
}

int cuLaunchKernel(Kernel* kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, void*, void**, void** extra) {
  REQUIRE(extra[0] == (void*)1 && extra[2] == (void*)2, INVALID);
  if (const char* started = getenv("STAND_IN_STARTED")) fclose(fopen(started, "w"));
  signal(SIGSEGV, [](int) { siglongjmp(escape, BAD_ADDRESS); });
  if (const int result = sigsetjmp(escape, 1)) return fault = (Result)result, OK;  // it shows at the next call
  now += is_cached ? 2.5e-3 : is_dirty ? 10e-3 : 5e-3;
  if (kernel->evicts) is_cached = is_dirty = false;
  const size_t size = *(size_t*)extra[3];
  return kernel->launch({gx, gy, gz}, {bx, by, bz}, shared, kernel->allowed, (char*)extra[1], size) ? OK : INVALID;
}

int cuEventCreate(double** event, unsigned) { return *event = new double, OK; }
int cuEventDestroy_v2(double* event) { return delete event, OK; }
int cuEventRecord(double* event, void*) { return *event = now, OK; }
int cuEventSynchronize(double*) { return is_cached = true, fault; }
int cuEventElapsedTime_v2(float* milliseconds, double* start, double* end) { return *milliseconds = *end - *start, OK; }
int cuEventElapsedTime(float* milliseconds, double* start, double* end) { return *milliseconds = *end - *start, OK; }
}
